"""Building and launching a generated kernel. The wrapper source that Inductor writes, and caches, calls this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
        from torch._inductor.codecache import CodeCacheFuture, LambdaFuture

        built = self.async_compile.cpp_pybinding(argtypes, source)
        written = [i for i, argtype in enumerate(argtypes) if argtype.endswith("*") and not argtype.startswith("const")]

        def launcher(function: Callable[..., None]) -> Kernel:
            return Kernel(self.name, torch.device(self.device), function, written)

        # With one compile thread the kernel is ready, and nobody would wait for a future.
        return LambdaFuture(lambda: launcher(built.result())) if isinstance(built, CodeCacheFuture) else launcher(built)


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
