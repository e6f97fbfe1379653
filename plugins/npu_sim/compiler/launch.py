"""Building and launching a generated kernel. The wrapper source that Inductor writes, and caches, calls this."""

import functools
import platform
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

from npu_sim import native
from npu_sim.faults import compiled


@dataclass
class KernelCompiler:
    """Stands in for Inductor's `async_compile` in the definition of one kernel."""

    async_compile: Any
    name: str
    device: str

    def cpp_pybinding(self, argtypes: list[str], source: str) -> Any:
        from torch._inductor.async_compile import get_compile_threads
        from torch._inductor.codecache import CppPythonBindingsCodeCache, LambdaFuture

        in_background = get_compile_threads() > 1  # otherwise nobody would wait for a future
        submit = self.async_compile.submit if in_background else None
        with without_vector_instructions():
            wait_for_build = CppPythonBindingsCodeCache.load_pybinding_async(
                argtypes, source, extra_flags=_quick_flags(), submit_fn=submit
            )
        written = [i for i, argtype in enumerate(argtypes) if argtype.endswith("*") and not argtype.startswith("const")]

        def kernel() -> Kernel:
            return Kernel(self.name, torch.device(self.device), wait_for_build(), written)

        return LambdaFuture(kernel) if in_background else kernel()


def without_vector_instructions() -> AbstractContextManager[Any]:
    """Scalar kernels build several times faster, and give the same values on every host."""
    from torch._inductor import cpu_vec_isa

    return mock.patch.object(cpu_vec_isa, "valid_vec_isa_list", list)


@functools.cache
def _quick_flags() -> tuple[str, ...]:
    """A test's kernel takes far longer to build than to run. The default linker is slow to read libtorch's symbols."""
    has_gold = platform.machine() == "x86_64" and shutil.which("ld.gold") is not None
    return ("-O1", "-g0", *(["-fuse-ld=gold"] if has_gold else []))


@dataclass
class Kernel:
    name: str
    device: torch.device
    function: Callable[..., None]
    written: list[int]  # positions of the arguments that it writes to

    def __call__(self, *args: Any) -> None:
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        for tensor in tensors:
            # The C++ would read host memory or another card without complaint. A real kernel cannot.
            if tensor.device != self.device and not (tensor.is_cpu and tensor.dim() == 0):
                raise RuntimeError(f"A generated kernel for {self.device} was given a tensor on device {tensor.device}")
        outputs = [args[position] for position in self.written]

        def run() -> list[torch.Tensor]:
            if native.extension().is_poisoned(self.device.index):
                torch.accelerator.synchronize(self.device)  # raises the poisoned queue's error, if it is still due
            else:
                self.function(*args)
            return outputs

        compiled.run_kernel(self.name, self.device, tensors, outputs, run)
