"""Runs a kernel with Triton's interpreter, which is switched on for that launch only.

TRITON_INTERPRET would not do: torch_npu needs the real front end while it generates code.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter as stock
from triton.runtime.jit import JITFunction

from npu_emulator import gaps, streams
from npu_emulator.errors import KernelFault, NotEmulated
from npu_emulator.triton import reductions
from npu_emulator.triton.builder import ADDRESS_BITS, OverBudget, block, builder, memory_of, numpy_dtype
from npu_emulator.triton.syntax import as_python


def launch(source: Any, grid: Sequence[int], values: Sequence[Any]) -> None:
    kernel, constants = source.fn, source.constants
    not_passed = {name for name in constants if kernel.arg_names.index(name) in kernel.constexprs}
    not_passed |= {name for name, value in constants.items() if value is None and name not in source.signature}
    names = [name for name in kernel.arg_names if name not in not_passed]
    arguments, memories = dict(constants), {}
    for slot, (name, value) in enumerate(zip(names, values, strict=True), 1):
        if name in constants:  # specialised: the binary ignores what is passed
            continue
        dtype = tl.str_to_ty(source.signature[name])
        if dtype.is_ptr():
            memories[slot] = name, memory_of(value)
            value = (slot << ADDRESS_BITS) + value.storage_offset() * value.element_size()
        arguments[name] = block(np.array(value, numpy_dtype(dtype)), dtype)

    def run() -> None:
        with _interpreting(kernel):
            builder.arguments = memories
            builder.set_grid_dim(*grid)
            for program in itertools.product(*map(range, grid)):
                builder.set_grid_idx(*program)
                as_python(kernel)(**arguments)

    with streams.one_at_a_time:
        streams.drain()
        streams.run_or_capture(run)


@contextlib.contextmanager
def _interpreting(kernel: Any) -> Iterator[None]:
    for owner, name, _, new in _patches():
        setattr(owner, name, new)
    try:
        with np.errstate(all="ignore"):
            yield
    except KernelFault as fault:
        raise KernelFault(f"{fault}, in {kernel.__name__}\n{kernel.src}") from None
    except (OverBudget, NotEmulated):
        raise
    except Exception as error:  # the front end has accepted the kernel, so this is the interpreter's limit
        raise gaps.record(gaps.GENERATED_KERNEL, f"{kernel.__name__}: {error!r}") from error
    finally:
        for owner, name, old, _ in _patches():
            if old is None:
                delattr(owner, name)
            else:
                setattr(owner, name, old)


@functools.cache
def _patches() -> list[tuple[Any, str, Any, Any]]:
    """What the interpreter changes in the language, as (owner, name, old, new). Stock Triton never undoes it."""
    owners = (tl, tl.core, tl.math, tl.tensor, tl.dtype, tl.extra.cann.libdevice, tl.extra.cann.extension, JITFunction)
    before = [dict(vars(owner)) for owner in owners]
    for owner in owners:
        stock._patch_builtin(owner, builder)
    stock._patch_lang_core(tl)
    # No __bool__: Triton's own `if not mask` would then drop a mask of one false lane, and the store would happen.
    tl.tensor.__index__ = lambda self: self.handle.data.item()
    tl.reduce = tl.core.reduce = reductions.reduce
    tl.associative_scan = tl.core.associative_scan = reductions.scan
    tl.core.static_assert, tl.core.static_range = tl.static_assert, tl.static_range
    JITFunction.__call__ = lambda self, *args, **kwargs: as_python(self)(*args, **kwargs)
    return [
        (owner, name, old.get(name), new)
        for owner, old in zip(owners, before, strict=True)
        for name, new in vars(owner).items()
        if old.get(name) is not new
    ]
