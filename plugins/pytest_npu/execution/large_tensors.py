"""`largeTensorTest`, a drop-in for PyTorch's, which skips every such test on an NPU."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import pytest

Test = TypeVar("Test", bound=Callable[..., Any])
Size = int | float | str | Callable[..., int | float | str]


def largeTensorTest(size: Size, device: object = None, inductor: bool = False) -> Callable[[Test], Test]:
    """Run the test once `size` is free on the device, and skip it if that will never be.

    `size` is a number of bytes, text such as "12GB" or "512 MiB", or a callable that is given the test's arguments.
    `device` is the test's own by default. Use the decorator again with "cpu" for memory on the host.
    """
    from npu_conformance.utils.byte_sizes import parse_size

    if not callable(size):
        parse_size(size)

    def decorate(test: Test) -> Test:
        if inspect.isclass(test):
            return cast(Test, pytest.mark.large_tensor.with_args(size, device)(test))
        # Stacked decorators become one, because a lease takes all its memory at once.
        stacked = getattr(test, "_npu_gate", None)
        body, demands = stacked[1:] if stacked and stacked[0] is test else (test, [])
        demands = [*demands, (size, device, inductor)]

        @functools.wraps(test)
        def gated(*args: Any, **kwargs: Any) -> Any:
            from pytest_npu.execution.memory_gate import hold_for_call

            __tracebackhide__ = True
            with hold_for_call(demands, args, kwargs):
                return body(*args, **kwargs)

        gated._npu_gate = (gated, body, demands)  # type: ignore[attr-defined]
        return cast(Test, gated)

    return decorate
