"""Checks of custom operators that need no reference: the fake kernel and the backward formula must fit the kernel."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch

from npu_conformance.cases import Case
from npu_conformance.execute.inputs import CPU, Placement, place_arguments
from npu_conformance.execute.outputs import gradient_weights, significant_strides
from npu_conformance.oracle.reference import CpuReference
from npu_conformance.torch_internals.custom_operators import CustomCall, FakeKernelLog
from npu_conformance.utils.trees import map_leaves, named_leaves

_STEPS = (2.0**-12, 2.0**-10)  # large enough for a kernel that computes in float32
_ALLOWED = 0.02  # of the derivative's norm
_DIRECTIONS = 3


class OwnReferenceWarning(UserWarning):
    """A custom operator was compared with itself, so a wrong formula in its kernel would pass."""


def own_reference_problems(cpu_ref: CpuReference) -> Iterator[str]:
    """Warns of each custom operator that the reference ran, and yields those whose backward formula is wrong."""
    for name, call in {call.name: call for call in cpu_ref.custom_calls}.items():
        text = f"{name} was its own reference, so a wrong formula in it would pass. Give the test a `reference=`"
        cpu_ref.notes.append(text)
        warnings.warn(text, OwnReferenceWarning, stacklevel=1)
        for path, tensor in named_leaves((call.args, call.kwargs), ""):
            if _is_real_and_differentiable(tensor) and (error := _gradient_error(call, tensor)):
                yield (
                    f"the backward formula of {name} differs by {error:.0%} from the numerical derivative of its "
                    f"kernel, for its argument {path[3:]}. If that is intended, give the test a `reference=`"
                )


def _is_real_and_differentiable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad and value.is_floating_point()


def _gradient_error(call: CustomCall, tensor: torch.Tensor) -> float:
    """The relative error of the gradient along a few directions, or 0 if central differences cannot show one."""

    def outputs_at(value: torch.Tensor) -> list[torch.Tensor]:
        args, kwargs = map_leaves(lambda each: value if each is tensor else each, (call.args, call.kwargs))
        leaves = named_leaves(call.operator(*args, **kwargs), "")
        return [leaf for _, leaf in leaves if _is_real_and_differentiable(leaf)]

    def flat(tensors: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat([each.detach().flatten().double() for each in tensors])

    if not torch.is_grad_enabled() or not (outputs := outputs_at(tensor)):
        return 0
    errors = []
    for seed in range(_DIRECTIONS):
        weights = [gradient_weights(output, seed + 100 * at) for at, output in enumerate(outputs)]
        [gradient] = torch.autograd.grad(outputs, tensor, weights, retain_graph=True, materialize_grads=True)
        direction = tensor.detach() * torch.randn(
            tensor.shape, generator=torch.Generator().manual_seed(seed), device=CPU
        )
        fine, coarse = (
            (flat(outputs_at(tensor + step * direction)) - flat(outputs_at(tensor - step * direction))) / (2 * step)
            for step in _STEPS
        )
        error = abs(float(fine @ flat(weights) - (gradient * direction).sum()))
        # Where the two steps disagree, the kernel has corners or rounds, and the derivative is not known well.
        if error > _ALLOWED * fine.norm() + 8 * (fine - coarse).norm() and fine.norm() > 0:
            errors.append(error / float(fine.norm()))
    return max(errors, default=0)


def fake_kernel_problems(case: Case, device: torch.device) -> Iterator[str]:
    """A compiler trusts the fake kernel, so a wrong one corrupts whatever uses the operator's result."""
    args, kwargs = place_arguments(case, Placement(device))
    with FakeKernelLog() as log:
        case.function(*args, **kwargs)
    for name, real, fake in log.calls:
        real_leaves, fake_leaves = (dict(named_leaves(each, "output")) for each in (real, fake))
        if real_leaves.keys() != fake_leaves.keys():
            yield f"the fake kernel of {name} returns {list(fake_leaves)}, and the real one {list(real_leaves)}"
            continue
        for path, tensor in real_leaves.items():
            if isinstance(tensor, torch.Tensor):
                for fact, promised, found in _facts(fake_leaves[path], tensor):
                    if promised != found:
                        yield f"the fake kernel of {name} gives {path} the {fact} {promised}, and the real one {found}"


def _facts(fake: torch.Tensor, real: torch.Tensor) -> Iterator[tuple[str, Any, Any]]:
    yield "dtype", fake.dtype, real.dtype
    yield "device type", fake.device.type, real.device.type
    yield "rank", fake.dim(), real.dim()
    if all(isinstance(size, int) for size in fake.shape):  # otherwise the shape depends on the data
        yield "shape", tuple(fake.shape), tuple(real.shape)
        if fake.shape == real.shape:
            yield "strides", significant_strides(fake), significant_strides(real)
