"""NVIDIA cards, for comparing an Ascend run with a GPU run."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from npu_conformance.targets.base import Survey, Target
from npu_conformance.targets.child_survey import survey_in_child
from npu_conformance.torch_internals.measuring import free_cublas_workspaces

if TYPE_CHECKING:
    import torch

_VARIABLE = "CUDA_VISIBLE_DEVICES"
_TRITON_CALL = re.compile(r"^\s+(triton_\w+)\.run\(", re.MULTILINE)
_STICKY_ERRORS = re.compile(
    "device-side assert|illegal memory access|illegal instruction|misaligned address|unspecified launch failure"
    "|launch timed out|uncorrectable ECC|hardware stack error|invalid program counter"
)


def _listed() -> list[str] | None:
    value = os.environ.get(_VARIABLE)
    return None if value is None else [entry.strip() for entry in value.split(",")]


def _by_number(listed: list[str]) -> bool:
    """Cards named by UUID have no number of their own, so they are known by their position in the list."""
    return not any(entry.startswith(("GPU-", "MIG-")) for entry in listed)


def look(thorough: bool, only: Sequence[int] = ()) -> Survey:
    import torch

    survey = Survey(versions={"torch": torch.__version__, "cuda": torch.version.cuda or "none"})
    count, listed = torch.cuda.device_count(), _listed()
    if torch.version.cuda is None:
        survey.problems.append(f"torch {torch.__version__} was built without CUDA. Install a CUDA build of torch.")
    elif not count and listed is not None:
        survey.problems.append(f"No NVIDIA card is visible with {_VARIABLE}={os.environ[_VARIABLE]!r}.")
    elif not count:
        survey.problems.append("No NVIDIA card was found. Check the driver with nvidia-smi.")
    else:
        survey.cards = [int(entry) for entry in listed[:count]] if listed and _by_number(listed) else list(range(count))
        survey.chip = torch.cuda.get_device_name(0)
        for index, card in enumerate(survey.cards if thorough else ()):
            survey.memory.append(list(torch.cuda.mem_get_info(index)) if card in (only or survey.cards) else [0, 0])
    lacks = "" if importlib.util.find_spec("triton") else "the triton package"
    survey.backends = {"inductor": lacks, "triton": lacks}
    return survey


class CudaTarget(Target):
    name = "cuda"
    device_type = "cuda"
    visibility_variable = _VARIABLE

    def survey(self, thorough: bool = False, only: Sequence[int] = ()) -> Survey:
        return survey_in_child(look, thorough, only)

    def process_environment(self, cards: Sequence[int], backend: str | None) -> dict[str, str]:
        listed = _listed()
        if listed and not _by_number(listed):
            return {_VARIABLE: ",".join(listed[card] for card in sorted(cards))}
        return super().process_environment(cards, backend)

    def memory_allocated(self, device: torch.device) -> int:
        free_cublas_workspaces()  # each new stream gets one, which would look like a leak
        return super().memory_allocated(device)

    def compile_arguments(self, backend: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return super().compile_arguments("inductor" if backend == "triton" else backend, arguments)

    def kernel_pattern(self, backend: str) -> re.Pattern[str] | None:
        return _TRITON_CALL if backend in ("inductor", "triton") else None

    def poisons(self, error: BaseException) -> bool:
        return bool(_STICKY_ERRORS.search(str(error)))

    def dtype_limit(self, dtype: torch.dtype) -> str | None:
        import torch

        if dtype == torch.bfloat16 and not torch.cuda.is_bf16_supported():
            return "this card has no bfloat16"
        return None

    def reduced_precision(self) -> frozenset[str]:
        import torch

        backends = torch.backends
        if hasattr(backends.cudnn, "conv"):  # the older flags raise once these have been set
            allowed = {"matmul": backends.cuda.matmul.fp32_precision, "conv": backends.cudnn.conv.fp32_precision}
            allowed["rnn"] = getattr(backends.cudnn.rnn, "fp32_precision", allowed["conv"])
            return frozenset(kind for kind, precision in allowed.items() if precision == "tf32")
        flags = {"matmul": backends.cuda.matmul.allow_tf32, **dict.fromkeys(("conv", "rnn"), backends.cudnn.allow_tf32)}
        return frozenset(kind for kind, flag in flags.items() if flag)
