"""Inductor's C++ code generator for the CPU, registered for "npu". Its kernels write straight into card memory."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from torch._inductor.codegen.common import register_backend_for_device, register_device_op_overrides
from torch._inductor.codegen.cpp import CppScheduling
from torch._inductor.codegen.cpu_device_op_overrides import CpuDeviceOpOverrides
from torch._inductor.codegen.wrapper import PythonWrapperCodegen, SubgraphPythonWrapperCodegen
from torch._inductor.custom_graph_pass import CustomGraphModulePass
from torch._inductor.scheduler import BaseSchedulerNode
from torch._inductor.virtualized import V

from npu_sim import native
from npu_sim.compiler.launch import without_vector_instructions
from npu_sim.faults import compiled

_CPU = torch.device("cpu")
_DEVICE_TAG = "// runs on "
# Inductor's cache keys cover torch's sources but not this file, so an entry would outlive a change here.
_REVISION = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


def register() -> None:
    register_backend_for_device("npu", Scheduling, Wrapper, device_custom_pass=CompilerFaults())
    register_device_op_overrides("npu", CpuDeviceOpOverrides())
    # Loop reordering during fusion assumes Triton's loop groups on everything that is not the CPU.
    BaseSchedulerNode.is_cpu = _runs_cpp_kernels  # type: ignore[method-assign]


def _runs_cpp_kernels(self: BaseSchedulerNode) -> bool:
    device = self.get_device()
    return device is not None and device.type in ("cpu", "npu")


class CompilerFaults(CustomGraphModulePass):
    """Runs on each graph that touches an npu. Its `uuid` enters the FX graph and AOTAutograd cache keys."""

    def __call__(self, gm: torch.fx.GraphModule) -> None:
        compiled.apply_compiler_faults(gm)

    def uuid(self) -> str:
        # A poisoned card folds constants into garbage, which no healthy process may find in the cache.
        poisoned = ["poisoned"] if native.extension().is_any_poisoned() else []
        return " ".join((_REVISION, *compiled.compiler_faults(), *poisoned))


class Scheduling(CppScheduling):
    def codegen_node(self, node: Any) -> None:
        # Inductor assumes Triton for a device type that it does not know, which breaks the C++ dtype tracking.
        with V.graph.set_current_device(_CPU), without_vector_instructions():
            super().codegen_node(node)

    def define_kernel(self, src_code: str, nodes: Any, *args: Any, **kwargs: Any) -> str:
        # The tag tells the wrapper the device, and keeps equal kernels of two devices from being merged.
        return super().define_kernel(f"{src_code}{_DEVICE_TAG}{nodes[0].get_device()}\n", nodes, *args, **kwargs)


class Wrapper(PythonWrapperCodegen):
    @staticmethod
    def create(is_subgraph: bool, subgraph_name: Any, parent_wrapper: Any, partition_signatures: Any = None) -> Any:
        return SubgraphWrapper(subgraph_name, parent_wrapper, partition_signatures) if is_subgraph else Wrapper()

    def write_prefix(self) -> None:
        super().write_prefix()
        if compiled.compiler_faults():
            self.writeline("torch.npu._note_faulty_run()")

    def define_kernel(self, kernel_name: str, kernel_body: str, *args: Any, **kwargs: Any) -> None:
        head, tagged, tail = kernel_body.rpartition(_DEVICE_TAG)
        if tagged:  # Without its tag, the source is built once for all cards.
            device, _, tail = tail.partition("\n")
            compiler = f"torch.npu._KernelCompiler(async_compile, {kernel_name!r}, {device!r})"
            kernel_body = head.replace("async_compile", compiler, 1) + tail
        super().define_kernel(kernel_name, kernel_body, *args, **kwargs)

    def _generate_kernel_call_helper(self, *args: Any, device: torch.device | None = None, **kwargs: Any) -> None:
        # The stock method can call a C++ kernel, but refuses device types that it does not know.
        super()._generate_kernel_call_helper(*args, device=_CPU, **kwargs)

    def make_allocation(self, name: str, device: torch.device, *args: Any, **kwargs: Any) -> str:
        # The stock line drops the index, and relies on a device guard that only GPUs get.
        return super().make_allocation(name, device, *args, **kwargs).replace("device='npu'", f"device='{device}'")


class SubgraphWrapper(Wrapper, SubgraphPythonWrapperCodegen):
    pass
