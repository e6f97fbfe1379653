"""For tests that wait for their memory, or skip."""

from typing import Any

import pytest
import torch

from npu_conformance import CheckFailed, Outcome

SLACK = 64 << 20  # bytes, for small tensors and the allocator's rounding


def gated(*values: object, name: str, level: str, card: float, host: float) -> Any:
    """`card` and `host` are in bytes. Give the test no other level mark: of two, only one would count."""
    gate = pytest.mark.large_tensor(card + SLACK, host=host + SLACK)
    return pytest.param(*values, id=name, marks=[gate, pytest.mark.npu_level(level)])


def require(what: str, found: object, expected: object) -> None:
    __tracebackhide__ = True
    found = found.tolist() if isinstance(found, torch.Tensor) else found
    if found != expected:
        raise CheckFailed(Outcome.WRONG_EAGER, f"{what} is {found}, not {expected}")
