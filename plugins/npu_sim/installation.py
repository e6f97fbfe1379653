"""Make "npu" a device of this process."""

from npu_sim import native
from npu_sim.errors import SimulatorError
from npu_sim.faults import planting
from npu_sim.machine import Machine


def install(machine: Machine | None = None) -> None:
    """Install `machine`, or the one that the environment describes.

    Call it before the first backward pass, even one on the CPU, and before importing torch.testing._internal: each
    of them counts the devices once.
    """
    if machine is None:
        machine = Machine.from_environment()
    if native.is_started():
        if machine != native.extension().machine:
            raise SimulatorError(f"This process already simulates {native.extension().machine}, not {machine}.")
        return

    import torch

    if (owner := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise SimulatorError(
            f"PyTorch has one PrivateUse1 slot per process, and a device named {owner!r} has taken it. "
            "If that is torch_npu, set TORCH_DEVICE_BACKEND_AUTOLOAD=0 and do not import it."
        )
    for text in machine.faults:
        planting.check(text)
    native.start(machine)
    torch.utils.rename_privateuse1_backend("npu")

    from npu_sim import autocast, collectives, compiler, kernels, torch_module

    torch._register_device_module("npu", torch_module)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    kernels.register()
    autocast.register()
    collectives.register()
    compiler.register_on_import()
    for text in machine.faults:
        planting.plant_permanently(text, machine)
