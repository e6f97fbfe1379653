"""Settings and storage formats under which a device chooses other kernels for the same call."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pytest
import torch

from npu_conformance import Case, OutsideLimits, formats

_RANKS = {"FRACTAL_NZ": (2, 3, 4), "NC1HWC0": (4,)}


@contextlib.contextmanager
def deterministic_mode() -> Iterator[None]:
    """Skips the test if an operator says that it has no deterministic kernel, because it then promises nothing."""
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
    except AssertionError as error:
        said = next((str(each.message) for each in caught if "a deterministic implementation" in str(each.message)), "")
        if said and "differs between two runs" in str(error).partition("\n")[0]:
            pytest.skip(said.partition(",")[0])
        raise
    finally:
        torch.use_deterministic_algorithms(before[0], warn_only=before[1])


def _call_on_copies(
    copy: Callable[[torch.Tensor, str], torch.Tensor],
    function: Callable[..., Any],
    name: str,
    count: int,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    copies = [copy(each, name) if _fits(each, name) else each for each in args[:count]]
    try:
        return function(*copies, *args[count:], **kwargs)
    except RuntimeError as error:
        if formats.is_refusal(error):
            raise OutsideLimits("torch_npu takes only base formats for this operator") from None
        raise


def _dense_copy(tensor: torch.Tensor, name: str) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _copy_in_format(tensor: torch.Tensor, name: str) -> torch.Tensor:
    """A format applies to the shape of the storage. An input is a view of a flat one, so it is copied first."""
    cast = formats.cast(_dense_copy(tensor, name), name)
    if formats.format_of(cast) != name:
        raise OutsideLimits(f"a tensor of {tensor.dtype} on {tensor.device.type} cannot be held in {name}")
    return cast


def _fits(value: Any, name: str) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.dim() in _RANKS[name]


def in_private_formats(cases: list[Case]) -> list[Case]:
    """The first operand alone in each format that its rank allows, and then all operands."""
    return [
        dataclasses.replace(
            case,
            name=f"{case.name}, {'the first operand' if count == 1 else 'each operand'} in {name}",
            function=partial(_call_on_copies, _copy_in_format, case.function, name, count),
            reference=partial(_call_on_copies, _dense_copy, case.function, name, count),
        )
        for case in cases
        for name in _RANKS
        for count in ((1, len(case.args)) if any(_fits(each, name) for each in case.args[1:]) else (1,))
        if _fits(case.args[0], name)
    ]
