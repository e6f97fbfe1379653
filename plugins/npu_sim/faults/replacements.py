"""Puts a function in the place of a kernel or of a Python attribute, for one block. It imports torch only then."""

import contextlib
import functools
import pkgutil
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from npu_sim.import_hook import after_import

Fire = Callable[[], None]
Real = Callable[..., Any]
Replacement = Callable[..., Any]  # is given what it replaces, and then the caller's arguments
# A fault's name, its description, and a function of `fire` that returns the block in which it is planted.
Row = tuple[str, str, Callable[[Fire], contextlib.AbstractContextManager[None]]]


def add_fault(rows: list[Row], name: str, description: str, replaces: str) -> Callable[[Replacement], Replacement]:
    """Decorates a replacement that takes `fire` first.

    `replaces` is an ATen overload such as `aten::copy_`, or a Python attribute such as `torch.load`.
    """
    site = instead_of_kernel if replaces.startswith("aten::") else instead_of_attribute

    def register(replacement: Replacement) -> Replacement:
        rows.append((name, description, lambda fire: site(replaces, functools.partial(replacement, fire))))
        return replacement

    return register


@contextlib.contextmanager
def instead_of_attribute(path: str, replacement: Replacement) -> Iterator[None]:
    """A path with a colon waits for the module before it, so that planting a fault does not load the compiler."""
    from unittest import mock

    owner_path, _, name = path.rpartition(".")
    ended = False

    def patch() -> None:
        if not ended:
            owner = pkgutil.resolve_name(owner_path)
            real = getattr(owner, name)
            patches.enter_context(mock.patch.object(owner, name, lambda *args, **kw: replacement(real, *args, **kw)))

    with contextlib.ExitStack() as patches:
        after_import(path.partition(":")[0] if ":" in path else "torch", patch)
        try:
            yield
        finally:
            ended = True


@contextlib.contextmanager
def instead_of_kernel(overload: Any, replacement: Replacement) -> Iterator[None]:
    """`overload` is an ATen overload, or its name."""
    import torch

    kernel: Any = torch.library.get_kernel(overload, "PrivateUse1")
    real = functools.partial(kernel.call_boxed, torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1))
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library.impl(overload, functools.partial(replacement, real), "PrivateUse1", allow_override=True)
    try:
        yield
    finally:
        library._destroy()
