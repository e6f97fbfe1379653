"""`npu_compare_variants`: every input family, gradients and `opcheck`, from one example call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from npu_conformance.calls.call import Call
from npu_conformance.calls.stream import CallStream
from npu_conformance.cases import Case, named_tensors
from npu_conformance.check.checker import Checker, conclude
from npu_conformance.check.compare import Compare, function_name
from npu_conformance.check.results import Finding, describe_inputs
from npu_conformance.errors import CheckFailed, first_line, unknown_choice
from npu_conformance.execute.inputs import CPU, Placement, place_arguments
from npu_conformance.execute.outputs import named_outputs
from npu_conformance.kernels.families import Families
from npu_conformance.operators.families.common import cpu_result, spread
from npu_conformance.torch_internals.custom_operators import is_custom, operator_name
from npu_conformance.utils.trees import cloned, map_leaves
from npu_reports.outcomes import Outcome

FAMILIES = ("layouts", "sizes", "values", "nonfinite", "gradients", "opcheck")
_GRADIENT_CASES = 6  # of each family


@dataclass(frozen=True)
class CompareVariants:
    """The type of `npu_compare_variants`."""

    compare: Compare
    without: tuple[str, ...] = ()

    def using(self, *, without: Sequence[str] = (), **settings: Any) -> CompareVariants:
        """`without` names families that the operator does not support. Other keywords are those of `npu_compare`."""
        without = [without] if isinstance(without, str) else without
        for name in set(without) - set(FAMILIES):
            raise ValueError(unknown_choice("family", name, FAMILIES))
        compare = self.compare.using(**settings)
        for name in compare.arguments.keys() - {"dynamic"}:
            raise TypeError(f"npu_compare_variants compiles several calls together, and cannot take {name}=")
        return CompareVariants(compare, (*self.without, *without))

    def __call__(
        self, operator: Callable[..., Any], /, *args: Any, reference: Callable[..., Any] | None = None, **kwargs: Any
    ) -> None:
        __tracebackhide__ = True
        if isinstance(getattr(operator, "__self__", operator), torch.nn.Module):
            raise TypeError("npu_compare_variants changes shapes, so it takes a function with its weights as arguments")
        compare = self.compare.using(reference=reference)
        checker = dataclasses.replace(compare.checker, dynamic=compare.arguments.get("dynamic", False))
        given = compare.case(f"{function_name(operator)}, the example", operator, args, kwargs)
        args, kwargs = place_arguments(given, Placement(CPU))
        given = dataclasses.replace(given, args=args, kwargs=kwargs, host_tensors=_host_tensors(given, args, kwargs))
        plain = _with_gradients(given, lambda _: False)
        for name in self.without:
            checker.evidence.note(f"the test leaves out the family {name}")
        checker.check([plain])
        conclude(list(self._findings(checker, given, plain)))

    def _findings(self, checker: Checker, given: Case, plain: Case) -> Iterator[Finding]:
        eager, differentiated = dataclasses.replace(checker, backend=None), self._differentiated(checker, given)
        for example in filter(None, (plain, differentiated)):
            families = Families(dataclasses.replace(example, function=example.reference or example.function))
            if isinstance(error := cpu_result(families.example), BaseException):
                raise CheckFailed(Outcome.FAIL, f"{example.name} cannot run on the CPU: {first_line(error)}")
            names = [name for name in FAMILIES[: 4 if example is plain else 2] if name not in self.without]
            made = {name: _of(example, getattr(families, name)()) for name in names}
            if example is plain:
                checker.evidence.note("variants: " + ", ".join(f"{len(cases)} {name}" for name, cases in made.items()))
            cases = [
                case for each in made.values() for case in (each if example is plain else spread(each, _GRADIENT_CASES))
            ]
            yield from eager.findings([[case] for case in cases])
            compiled = (
                _of(example, families.to_compile()) if {"layouts", "sizes"} <= set(names) and checker.backend else []
            )
            compiled = [dataclasses.replace(case, compares_strides=False) for case in compiled]
            yield from checker.findings([[case] for case in (*([] if example is plain else [example]), *compiled)])
        if "opcheck" not in self.without:
            yield from _opcheck(checker, differentiated or plain)

    def _differentiated(self, checker: Checker, given: Case) -> Case | None:
        """The example with gradients for the tensors that the test has marked, or else for all that can have one."""
        if "gradients" in self.without or not torch.is_grad_enabled():
            return None
        if any(tensor.requires_grad for tensor in named_tensors(given.args, given.kwargs).values()):
            return dataclasses.replace(given, name=f"{given.name} with gradients")
        case = _with_gradients(given, lambda tensor: tensor.is_floating_point() or tensor.is_complex())
        why = _why_no_gradients(case, checker.device)
        if why:
            checker.evidence.note(
                f"gradients were not checked: {why}. Set requires_grad on an argument to require them"
            )
        return None if why else dataclasses.replace(case, name=f"{case.name} with gradients")


def _of(example: Case, variants: list[Case]) -> list[Case]:
    return [dataclasses.replace(case, function=example.function) for case in variants]


def _host_tensors(given: Case, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[torch.Tensor, ...]:
    """If the example has tensors on the device, those on the host are meant to stay there."""
    pairs = list(
        zip(named_tensors(given.args, given.kwargs).values(), named_tensors(args, kwargs).values(), strict=True)
    )
    return () if all(old.is_cpu for old, _ in pairs) else tuple(new for old, new in pairs if old.is_cpu)


def _with_gradients(case: Case, wanted: Callable[[torch.Tensor], bool]) -> Case:
    changed: dict[int, torch.Tensor] = {}

    def change(leaf: Any) -> Any:
        is_tensor = isinstance(leaf, torch.Tensor)
        return changed.setdefault(id(leaf), leaf.detach().requires_grad_(wanted(leaf))) if is_tensor else leaf

    args, kwargs, host_tensors = map_leaves(change, (case.args, case.kwargs, case.host_tensors))
    return dataclasses.replace(case, args=args, kwargs=kwargs, host_tensors=host_tensors)


def _why_no_gradients(case: Case, device: torch.device) -> str:
    """Any other error of the backward pass is left to the check."""
    args, kwargs = place_arguments(case, Placement(device))
    try:
        outputs = [leaf for _, leaf in named_outputs(case.function(*args, **kwargs)) if getattr(leaf, "grad_fn", None)]
    except RuntimeError as error:
        return f"the operator raises for inputs that require them: {first_line(error)}"
    try:
        torch.autograd.backward(outputs, list(map(torch.ones_like, outputs)))
    except RuntimeError as error:
        return "the operator has no backward formula" if "no autograd formula" in str(error) else ""
    return "" if outputs else "no result requires one"


def _opcheck(checker: Checker, case: Case) -> Iterator[Finding]:
    """PyTorch's own test of a registration, for each custom operator that the function calls."""
    calls: dict[Any, Call] = {}

    def keep(call: Call, run: Callable[[], Any]) -> Any:
        if is_custom(call.operator):
            calls.setdefault(call.operator, call.mapped(cloned))
        return run()

    args, kwargs = place_arguments(case, Placement(checker.device))
    with CallStream(keep):
        case.function(*args, **kwargs)
    if not calls:
        checker.evidence.note("opcheck was not run: the function calls no operator that torch.library has registered")
    for operator, call in calls.items():
        results = torch.library.opcheck(operator, *call.args_and_kwargs(), raise_exception=False)
        for test, error in results.items():
            if isinstance(error, NotImplementedError) and "NYI devices" in str(error):
                checker.evidence.note(f"opcheck cannot run {test} on {checker.device.type}")
            elif isinstance(error, Exception):
                summary = f"{operator_name(operator)} fails {test} of opcheck: {first_line(error)}"
                yield Finding(case, Outcome.FAIL, summary, describe_inputs(case), error)
