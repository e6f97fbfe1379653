"""Private names that keep one-time work out of a test's time and memory."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def around_each_compile(before: Callable[..., None], after: Callable[..., None]) -> Iterator[None]:
    """Misses the compiles that follow the import of Dynamo, or its reset, inside the block."""
    callbacks = sys.modules.get("torch._dynamo.callback")
    if callbacks is None:
        yield
        return
    handler = callbacks.callback_handler
    handler.register_start_callback(before)
    handler.register_end_callback(after)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # a reset has removed both
            handler.remove_start_callback(before)
            handler.remove_end_callback(after)


def free_cublas_workspaces() -> None:
    import torch

    torch._C._cuda_clearCublasWorkspaces()
