"""What each ASCIR operator computes. Results are PyTorch's, because Ascend's arithmetic is not emulated."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

_NAMED_AS_IN_TORCH = """Abs Acos Acosh Add Asin Asinh Atan Atan2 Atanh Ceil CopySign Cos Cosh Digamma Eq Erf Erfc Exp
Exp2 Expm1 Floor Fmod Ge Gt Hypot IsFinite Isnan Le Lgamma Log10 Log1p Log2 Lt Maximum Minimum Mul Ne Neg Pow Reciprocal
Relu Round Rsqrt Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh Trunc"""
_LOGIC = ("And", "Or", "Xor", "Not")


def _nonzero(divisor: Tensor) -> Tensor:
    """The CPU would raise for an integer divisor of 0, and a card gives some value."""
    return divisor if divisor.is_floating_point() else divisor.masked_fill(divisor == 0, 1)


def _product(x: Tensor, dims: list[int], keepdim: bool) -> Tensor:
    return functools.reduce(lambda partial, dim: partial.prod(dim, keepdim), dims, x)


ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{kind: getattr(torch, kind.lower()) for kind in _NAMED_AS_IN_TORCH.split()},
    **{f"Bitwise{kind}": getattr(torch, f"bitwise_{kind.lower()}") for kind in _LOGIC},
    **{f"Logical{kind}": getattr(torch, f"logical_{kind.lower()}") for kind in _LOGIC},
    # The interpreter gives every result its node's axes, sizes and dtype.
    **dict.fromkeys(("Broadcast", "Transpose", "Cast", "Store", "Nop"), lambda x: x),
    **dict.fromkeys(("Select", "Where"), lambda mask, a, b: torch.where(mask != 0, a, b)),
    "Ln": torch.log,
    "Erfcx": torch.special.erfcx,
    "TrueDiv": torch.true_divide,
    "FloorDiv": lambda a, b: torch.div(a, _nonzero(b), rounding_mode="floor"),
    "TruncDiv": lambda a, b: torch.div(a, _nonzero(b), rounding_mode="trunc"),
    "Remainder": lambda a, b: torch.remainder(a, _nonzero(b)),
    "Mod": lambda a, b: torch.fmod(a, _nonzero(b)),
    "Fma": lambda a, b, c: a.double() * b.double() + c.double(),
    "ClipByValue": torch.clamp,
    "Xor": torch.bitwise_xor,
    "LShift": torch.bitwise_left_shift,
    "RShift": torch.bitwise_right_shift,
    "FloorToInt": torch.floor,
    "Ceil2Int": torch.ceil,
    "TruncToInt": torch.trunc,
    "RoundToInt": torch.round,
}
REDUCING: dict[str, Callable[[Tensor, list[int], bool], Tensor]] = {
    "Sum": torch.sum,
    "Mean": torch.mean,
    "Prod": _product,
    "Max": torch.amax,
    "Min": torch.amin,
    "Any": torch.any,
    "All": torch.all,
}
