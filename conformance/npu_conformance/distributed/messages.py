"""What a test's process and its ranks send to each other."""

import io
import pickle
from dataclasses import dataclass, field
from typing import Any

import torch

from npu_conformance.check.checker import Evidence
from npu_reports.outcomes import Outcome


@dataclass
class Request:
    call: bytes  # the function and its arguments. They can be loaded only after the fields below have been applied
    module: tuple[str, str | None]  # the name and the file of the function's module
    path: list[str]
    directory: str
    seed: int
    backend: str | None


@dataclass
class Raised:
    outcome: Outcome
    summary: str
    stack: str
    time: float  # of the host's monotonic clock, to tell the first error from those that it causes on other ranks
    is_refusal: bool = False


@dataclass
class Reply:
    value: bytes = b""
    error: Raised | None = None
    reusable: bool = True  # the rank can take another call
    evidence: Evidence = field(default_factory=Evidence)


class _HostPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and not (value.is_cpu or value.is_meta):
            return value.detach().cpu().__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        return NotImplemented


def dumps(value: Any) -> bytes:
    """Tensors travel as copies on the CPU. torch.multiprocessing would share memory with a process that may die."""
    _HostPickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()
