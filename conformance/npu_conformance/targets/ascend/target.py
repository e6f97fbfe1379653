"""The `ascend` target."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from npu_conformance.errors import SetupError
from npu_conformance.targets.ascend import backends, limits, messages, runtime, wrapper_header
from npu_conformance.targets.ascend.installation import diagnosis, visibility
from npu_conformance.targets.ascend.installation.wheel import BACKEND_VARIABLE, Wheel
from npu_conformance.targets.ascend.kernels import FALLBACK_PATTERNS, KERNEL_PATTERNS
from npu_conformance.targets.ascend.survey import look
from npu_conformance.targets.base import ASCEND_BACKENDS, Survey, Target, inductor_arguments
from npu_conformance.targets.child_survey import survey_in_child
from npu_conformance.targets.torch_build import torch_version
from npu_reports.names import backend_name

if TYPE_CHECKING:
    import torch


class AscendTarget(Target):
    name = "ascend"
    device_type = "npu"
    visibility_variable = visibility.VARIABLE
    autoloads = True
    import_source = "import torch\nimport torch_npu"

    def survey(self, thorough: bool = False, only: Sequence[int] = ()) -> Survey:
        return survey_in_child(look, thorough, only)

    def check_backend(self, backend: str, survey: Survey) -> str | None:
        if backend not in ASCEND_BACKENDS or backend in survey.backends:
            return None
        return _no_such_backend(backend, survey.versions.get("torch_npu"), list(survey.backends))

    def process_environment(self, cards: Sequence[int], backend: str | None) -> dict[str, str]:
        environment = super().process_environment(cards, backend)
        if backend in ASCEND_BACKENDS:
            # Also for Triton: its name in the options means "ask the environment".
            environment[BACKEND_VARIABLE] = backends.wheel_name(backend)
        return environment

    def script_settings(self, backend: str | None) -> str:
        own_cache = [
            "# Inductor's cache would give a corrected torch_npu the kernels of the old one.",
            "import tempfile",
            "CACHE = tempfile.TemporaryDirectory()",
            "os.environ['TORCHINDUCTOR_CACHE_DIR'] = CACHE.name",
        ]
        return "\n".join(filter(None, [super().script_settings(backend), *(own_cache if backend else ())]))

    def cpu_fallbacks(self, stderr: str) -> list[str]:
        return messages.cpu_fallbacks(stderr)

    def activate(self) -> None:
        npu = runtime.load()
        if npu.device_count() == 0:
            raise SetupError(runtime.find_cards(npu)[1] or diagnosis.no_cards())
        wrapper_header.share_between_cards()

    def memory_info(self, device: torch.device) -> tuple[int, int]:
        # torch_npu delays creating the current card's context. Until then this query answers for the card that was
        # used last, or fails if torch_npu is not installed in the same folder as torch.
        self.module.set_device(self.module.current_device())
        return super().memory_info(device)

    def compile_arguments(self, backend: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if backend == "npugraphs":
            # It only captures graphs. Some wheels ignore Inductor's settings here, and others reject them.
            arguments = {key: value for key, value in arguments.items() if key not in ("mode", "options")}
        if backend not in ASCEND_BACKENDS:
            return super().compile_arguments(backend, arguments)

        wheel, name = self._wheel, backends.wheel_name(backend)
        if name not in wheel.backends:
            raise SetupError(_no_such_backend(backend, wheel.version, list(map(backend_name, wheel.backends))))
        option_decides = wheel.takes_backend_option and backend != backends.TRITON
        if not option_decides and (other := backends.backend_in_effect(wheel)) != backend:
            raise SetupError(
                f"this process would compile with {other}, not {backend}: {BACKEND_VARIABLE} is "
                f"{os.environ.get(BACKEND_VARIABLE)!r}, and options cannot override it or torch._inductor.config "
                f"here. Start the process with {BACKEND_VARIABLE}={name}."
            )
        if wheel.takes_backend_option:
            return inductor_arguments(arguments, name)
        return super().compile_arguments(backends.INDUCTOR, arguments)

    def kernel_pattern(self, backend: str) -> re.Pattern[str] | None:
        if backend == backends.INDUCTOR:
            backend = backends.backend_in_effect(self._wheel)
            if backend not in KERNEL_PATTERNS:
                # None would exempt it from showing that it generates anything.
                raise SetupError(f"pytest-npu does not know the kernels of torch_npu's {backend!r} backend.")
        return KERNEL_PATTERNS.get(backend)

    def fallback_kernel_pattern(self, backend: str) -> re.Pattern[str] | None:
        in_effect = backends.backend_in_effect(self._wheel) if backend == backends.INDUCTOR else backend
        return FALLBACK_PATTERNS.get(in_effect)

    def poisons(self, error: BaseException) -> bool:
        return messages.poisons(error)

    def is_unsupported(self, error: BaseException) -> bool:
        return messages.is_unsupported(error)

    def advice(self, error: BaseException) -> str:
        return messages.advice(error)

    def dtype_limit(self, dtype: torch.dtype) -> str | None:
        import torch

        if dtype in (torch.float64, torch.complex128) and not limits.has_float64():
            return limits.FLOAT64
        if dtype == torch.bfloat16 and not limits.has_bfloat16():
            return limits.BFLOAT16
        return None

    def tensor_limit(self, tensor: torch.Tensor) -> str | None:
        # Strides are no limit: only asking for channels_last by name is rejected.
        return limits.DIMENSIONS if tensor.dim() > limits.MAX_DIMENSIONS else self.dtype_limit(tensor.dtype)

    def argument_limit(self, value: object) -> str | None:
        import torch

        if (value is torch.channels_last or value is torch.channels_last_3d) and not limits.has_channels_last():
            return limits.CHANNELS_LAST
        return None

    def nonfinite_limit(self) -> str | None:
        return None if limits.has_nonfinite() else limits.SATURATION

    def reduced_precision(self) -> frozenset[str]:
        return frozenset(kind for kind in ("matmul", "conv") if getattr(self.module, kind).allow_hf32)

    @functools.cached_property
    def _wheel(self) -> Wheel:
        wheel = Wheel.installed()
        if wheel is None:
            raise SetupError(diagnosis.not_installed(torch_version()))
        return wheel


def _no_such_backend(backend: str, version: str | None, available: list[str]) -> str:
    if version is None:
        return f"the {backend!r} backend needs torch_npu, which is not installed."
    return (
        f"torch_npu {version} has no {backend!r} backend, and would silently run Triton in its place. "
        f"It has: {', '.join(available) or 'none'}."
    )
