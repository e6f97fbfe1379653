"""A simulated "npu" device for PyTorch, in host memory. Importing this package does not import torch."""

from npu_sim import build, faults
from npu_sim.errors import SimulatorError
from npu_sim.installation import install
from npu_sim.machine import MAX_CARDS, Machine
from npu_sim.native import poison

__all__ = ["MAX_CARDS", "Machine", "SimulatorError", "build", "faults", "install", "poison"]
