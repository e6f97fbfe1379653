"""Turns a failed comparison into a script that needs only torch, numpy and the device's own package."""

from npu_conformance.repro.script import write_repro
from npu_conformance.repro.sources import CannotReproduce

__all__ = ["CannotReproduce", "write_repro"]
