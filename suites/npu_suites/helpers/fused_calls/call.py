"""One call of a fused operator, and arguments that many calls share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from npu_conformance import Case, fused_references
from npu_conformance.dtypes import FLOATS

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

HALVES = ("float16", "bfloat16")


@dataclass(frozen=True)
class FusedCall:
    operator: str
    variant: str
    arguments: Callable[[torch.dtype], Arguments]
    results: int | None = None  # how many of a tuple's have a reference
    dtypes: tuple[str, ...] = FLOATS
    trains: bool = True
    returns: bool = True  # or it only writes to its arguments
    needs_a5: bool = False
    not_compiled: str = ""  # the documented reason why it cannot be compiled
    reference: str = ""  # its name among the references, if that is not the operator's
    compared: Callable[[Any], Any] | None = None  # maps the results of either side to what is defined and comparable

    def case(self, dtype: torch.dtype, gradients: bool = False) -> Case:
        args, kwargs = self.arguments(dtype)
        for argument in args:
            if isinstance(argument, Tensor) and argument.is_floating_point():
                argument.requires_grad_(gradients)
        results, compared = self.results, self.compared

        def calling(operator: Callable[..., Any]) -> Callable[..., Any]:
            def call(*args: Any, **kwargs: Any) -> Any:
                output = operator(*args, **kwargs)
                output = output if results is None else output[:results]
                return compared(output) if compared else output

            return call

        reference = getattr(fused_references, self.reference or self.operator)

        return Case(
            self.variant,
            calling(getattr(torch.ops.npu, self.operator)),
            args,
            kwargs,
            reference=calling(reference) if compared else reference,
            differentiate=None if results is None else lambda output: output[0],
            outputs_on_device=True,
        )


def normal(*shapes: tuple[int, ...], size: float = 1, **kwargs: Any) -> Callable[[torch.dtype], Arguments]:
    return lambda dtype: (tuple(torch.randn(shape, dtype=dtype) * size for shape in shapes), kwargs)


def random_mask(*shape: int) -> Tensor:
    mask = torch.rand(shape) < 0.3
    mask[..., 0] = False  # what a row with nothing left gives is not documented
    return mask
