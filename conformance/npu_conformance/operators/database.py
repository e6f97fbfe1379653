"""Makes cases from op_db, PyTorch's database of operators. Listing operators makes no samples, which is slow."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from npu_conformance.cases import Case, named_tensors
from npu_conformance.check.error_inputs import BadCall
from npu_conformance.dtypes import dtype_name
from npu_conformance.execute.inputs import CPU
from npu_conformance.operators.families.common import elements, spread
from npu_conformance.operators.rules import NOT_COMPILED, STRIDES_NOT_PROMISED, Rule, rule_for
from npu_conformance.operators.traits import Traits
from npu_conformance.operators.within_limits import MadeWithinLimits
from npu_conformance.targets import Target
from npu_conformance.torch_internals.eager import op_db
from npu_conformance.torch_internals.schemas import Parameter, overloads_of
from npu_conformance.utils.stopwatch import host_work

_MAX_ELEMENTS = 200_000  # a few samples have millions, and would take as long as hundreds of operators


@functools.cache
def all_operators() -> list[Operator]:
    operators: dict[str, Operator] = {}
    for info in op_db():
        name = ".".join(filter(None, (info.name, info.variant_test_name.replace(" ", "_"))))
        operators.setdefault(name, Operator(name, info, rule_for(name)))
    return list(operators.values())


@dataclass(frozen=True)
class Operator:
    """One entry of op_db, with the rule by which its outputs are compared."""

    name: str
    info: Any = dataclasses.field(repr=False)
    rule: Rule = dataclasses.field(repr=False)

    def dtypes(self, gradients: bool = False) -> set[str]:
        """Those that the CPU takes, since it gives the reference."""
        if gradients and not self.info.supports_autograd:
            return set()
        supported = self.info.supported_backward_dtypes("cpu") if gradients else self.info.supported_dtypes("cpu")
        names = {dtype_name(each) for each in supported if not gradients or each.is_floating_point or each.is_complex}
        return names & (self.rule.dtypes or names)

    @property
    def arity(self) -> int | None:
        """The number of operands of an elementwise function, which takes any shape. None for other operators."""
        kinds = {kind.__name__ for kind in type(self.info).__mro__}
        return 1 if "UnaryUfuncInfo" in kinds else 2 if "BinaryUfuncInfo" in kinds else None

    @property
    def is_swept(self) -> bool:
        """Elementwise and defined for any value, so one long vector tries all values at once."""
        return self.arity is not None and self.traits.free_values

    @functools.cached_property
    def traits(self) -> Traits:
        return Traits(self.name)

    def why_unchecked(self, compiled: bool) -> str | None:
        if not self.rule.checked:
            return self.rule.reason
        return NOT_COMPILED.get(self.name) if compiled else None

    @property
    def promises_strides(self) -> bool:
        return self.name not in STRIDES_NOT_PROMISED

    @property
    def is_reduction(self) -> bool:
        return type(self.info).__name__ == "ReductionOpInfo"

    @property
    def is_factory(self) -> bool:
        return bool(self.info.is_factory_function) or self.name.startswith("signal.windows.")

    @property
    def in_place(self) -> Callable[..., Any] | None:
        variant = self.info.inplace_variant
        return variant and _without_seeding(variant)

    @property
    def has_out(self) -> bool:
        return bool(self.info.supports_out)

    @property
    def scalar_sides(self) -> tuple[bool, bool]:
        """Whether a binary function takes a Python number on its left, and on its right."""
        return bool(self.info.supports_one_python_scalar), bool(self.info.supports_rhs_python_scalar)

    @property
    def host_scalar_positions(self) -> tuple[int, ...]:
        """The arguments that may be a 0-d tensor on the CPU, whatever the device of the others."""
        return (0, 1) if self.arity == 2 and self.scalar_sides[1] else self.traits.host_scalar_positions

    @functools.cached_property
    def overloads(self) -> list[list[Parameter]]:
        """From the schemas of the ATen operator, and from the signature if the function is written in Python."""
        aten_name = (self.info.aten_name or self.info.name).removeprefix("nn.functional.").replace(".", "_")
        found = list(overloads_of(aten_name))
        public: Any = torch
        for name in self.info.name.split("."):
            public = getattr(public, name, None)
        if inspect.isfunction(public):
            written = inspect.signature(public).parameters.values()
            named = [each for each in written if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
            found.append([_parameter(each) for each in named])
        return found

    @property
    def has_options(self) -> bool:
        """Whether it is known to have a parameter that is not a tensor."""
        return any(each.type != "Tensor" for overload in self.overloads for each in overload)

    @property
    def takes_a_number_second(self) -> bool:
        is_scalar = (len(each) > 1 and each[1].type in ("number", "Optional[number]") for each in self.overloads)
        return (self.arity == 2 and self.scalar_sides[1]) or any(is_scalar)

    @property
    def has_errors(self) -> bool:
        return self.info.error_inputs_func is not None

    def bad_calls(self, device: torch.device, target: Target | None = None) -> list[BadCall]:
        """Made for the device, since op_db leaves out there what only the CPU can detect without being poisoned.

        A tensor that a limit of `target` rules out stays on the CPU, and `check_refused` leaves its call out.
        """
        with MadeWithinLimits(target, device) if target else contextlib.nullcontext():
            inputs = list(self.info.error_inputs_func(self.info, str(device)))
        calls = []
        for number, bad in enumerate(inputs):
            sample = bad.sample_input
            case = Case(f"bad call {number}", self._function, (sample.input, *sample.args), sample.kwargs)
            calls.append(BadCall(case, bad.error_type))
        return calls

    @host_work
    def cases(self, dtype: torch.dtype, limit: int | None = None, gradients: bool = False) -> list[Case]:
        """op_db's samples, drawn from torch's generator. With a limit, the largest and an even spread of the rest."""
        # Not OpInfo.sample_inputs, which walks the whole Python stack and seeds every sample alike.
        samples = self.info.sample_inputs_func(self.info, "cpu", dtype, gradients)
        made = (self._case(f"sample {number}", sample) for number, sample in enumerate(samples))
        cases = [case for case in (self.rule.adapt(case, gradients) for case in made) if case]
        cases = [case for case in cases if elements(case) <= _MAX_ELEMENTS]
        return cases if limit is None else spread(cases, limit)

    def case(self, name: str, *args: Any, **kwargs: Any) -> Case:
        if "device" in kwargs or (self.info.is_factory_function and not named_tensors(args, kwargs)):
            kwargs["device"] = CPU  # a torch.device among the arguments becomes each run's own
        return Case(
            name,
            self._function,
            args,
            kwargs,
            compare_instead=self.rule.compare_instead,
            may_be_random=True,
            outputs_on_device=True,
        )

    def elementwise_case(self, name: str, left: torch.Tensor, right: torch.Tensor) -> Case:
        """A call on these operands, with whatever further arguments the operator requires."""
        if self.arity == 2:
            keywords = self.info.sample_kwargs("cpu", left.dtype, left)[0]
            return self.case(name, left, right, **keywords)
        sample = _first_sample(self.name, left.dtype)
        return self.case(name, left, *sample.args, **sample.kwargs)

    def _case(self, name: str, sample: Any) -> Case:
        case = self.case(name, sample.input, *sample.args, **sample.kwargs)
        return dataclasses.replace(case, differentiate=sample.output_process_fn_grad)

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        return _without_seeding(self.info.op)


def _parameter(written: inspect.Parameter) -> Parameter:
    kind = "" if written.annotation is written.empty else str(written.annotation)
    return Parameter(written.name, kind, written.kind is written.KEYWORD_ONLY)


@functools.lru_cache(maxsize=1)
def _first_sample(operator: str, dtype: torch.dtype) -> Any:
    info = next(each.info for each in all_operators() if each.name == operator)
    with torch.random.fork_rng(devices=()):  # or a test's numbers would depend on whether this was cached
        torch.default_generator.manual_seed(0)
        return next(iter(info.sample_inputs_func(info, "cpu", dtype, False)))


def _without_seeding(function: Callable[..., Any]) -> Callable[..., Any]:
    """op_db wraps random operators in a helper that hides their use of the generator and cannot be compiled."""
    if not (isinstance(function, types.FunctionType) and "wrapper_set_seed" in function.__code__.co_names):
        return function
    names = {name: value for name, value in function.__globals__.items() if name == "__builtins__" or name[:2] != "__"}
    names["wrapper_set_seed"] = _just_call
    bare = types.FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    return bare


def _just_call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)
