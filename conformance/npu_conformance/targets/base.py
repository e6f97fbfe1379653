"""What differs between devices. Importing a target imports no torch, so the xdist controller can hold one."""

from __future__ import annotations

import abc
import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from npu_conformance.errors import OutsideLimits
from npu_conformance.torch_internals.inductor import options_of_mode

if TYPE_CHECKING:
    import torch

EAGER_ONLY = "none"
NO_AUTOLOAD = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
# Code generators of torch_npu's Inductor. An Inductor option or TORCHINDUCTOR_NPU_BACKEND chooses one.
ASCEND_BACKENDS = ("ascendc", "triton", "mlir", "dvm", "triton_experimental")


@dataclass
class Survey:
    """One machine, as a target finds it. Holds plain data only: it travels between processes as JSON."""

    cards: list[int] = field(default_factory=list)  # visible ones, in the ids that the visibility variable takes
    memory: list[list[int]] = field(default_factory=list)  # [free, total] per card; 0 for one that was not opened
    chip: str = "none"
    versions: dict[str, str] = field(default_factory=dict)  # torch, and torch_npu, cann or cuda where they apply
    backends: dict[str, str] = field(default_factory=dict)  # Inductor code generator -> what it lacks, or ""
    fingerprint: str = ""  # changes with the contents of whatever generates code, where versions may stay the same
    stand_in: str = ""  # what takes the place of real hardware, in words
    problems: list[str] = field(default_factory=list)  # each prevents a run, and says what to do about it
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Gap:
    """Something that an emulated device was asked to do and cannot."""

    reason: str  # the same for all gaps of one kind
    detail: str
    handled: bool = False  # a check left out the call that met it, so any failure of the test has another cause


class Target(abc.ABC):
    """One kind of device: how to find its cards, start it, compile for it, and read its errors and limits.

    The defaults suit a device whose `torch.<device_type>` module follows `torch.cuda`. A target keeps no test state.
    """

    name: str
    device_type: str
    visibility_variable: str | None = None
    # torch imports an installed torch_npu unless told not to, and that patches torch and takes PrivateUse1's one slot.
    autoloads = False
    import_source = "import torch"  # makes the device usable in a script

    # Before torch is loaded. These run in the controller, and must not load it there.

    @abc.abstractmethod
    def survey(self, thorough: bool = False, only: Sequence[int] = ()) -> Survey:
        """Look at this machine. A broken set-up is described in `problems`, not raised.

        A thorough survey opens each card, or `only` these if any are named.
        """

    def check_backend(self, backend: str, survey: Survey) -> str | None:
        """Why this installation has no such Ascend backend. Names registered with Dynamo are checked elsewhere."""
        if backend in ASCEND_BACKENDS and backend not in survey.backends:
            return f"the {self.name} target has no {backend!r} backend. It has: {', '.join(survey.backends)}."
        return None

    def prepare(self, announce: Callable[[str], None]) -> None:  # noqa: B027
        """Slow work that is needed once per machine, before any worker starts."""

    def prepare_backend(self, backend: str) -> None:  # noqa: B027
        """The same, for each backend of the run."""

    def prepare_imports(self) -> None:  # noqa: B027
        """Make the device's package importable, without importing it. A conftest file may be the first to do that."""

    def process_environment(self, cards: Sequence[int], backend: str | None) -> dict[str, str]:
        """Variables that bind a new process to these cards and this backend."""
        pinned = {self.visibility_variable: ",".join(map(str, sorted(cards)))} if self.visibility_variable else {}
        return pinned if self.autoloads else {**pinned, **NO_AUTOLOAD}

    def script_preamble(self, backend: str | None) -> str:
        """The first lines of a script that uses the device, on whichever cards its user makes visible."""
        return "\n".join(filter(None, [self.script_settings(backend), self.import_source]))

    def script_settings(self, backend: str | None) -> str:
        """The lines of the preamble that come before torch is imported."""
        variables = self.process_environment([0], backend)
        lines = [
            f"os.environ[{key!r}] = {value!r}" for key, value in variables.items() if key != self.visibility_variable
        ]
        return "\n".join(lines)

    def cpu_fallbacks(self, stderr: str) -> list[str]:
        """The operators that, by this output, ran on the CPU instead."""
        return []

    def final_problems(self) -> list[str]:
        """Problems that fail a finished run and belong to no test."""
        return []

    # In a process that runs tests.

    @property
    def machine_name(self) -> str:
        """Equal in all the processes of a host for which the same card ids mean the same memory."""
        return self.name

    def activate(self) -> None:  # noqa: B027
        """Make `device_type` usable in this process, or raise SetupError."""

    @property
    def module(self) -> Any:
        import torch

        return getattr(torch, self.device_type)

    def devices(self) -> list[torch.device]:
        import torch

        return [torch.device(self.device_type, index) for index in range(self.module.device_count())]

    def seed(self, seed: int) -> None:
        self.module.manual_seed_all(seed)

    def synchronize(self, device: torch.device) -> None:
        self.module.synchronize(device)

    def empty_cache(self) -> None:
        self.module.empty_cache()

    def memory_allocated(self, device: torch.device) -> int:
        return int(self.module.memory_allocated(device))

    def memory_info(self, device: torch.device) -> tuple[int, int]:
        """Free and total bytes of the whole card."""
        free, total = self.module.mem_get_info(device)
        return free, total

    def memory_fraction(self, device: torch.device) -> float:
        query = getattr(self.module, "get_per_process_memory_fraction", None)  # older torch_npu wheels lack it
        return float(query(device)) if query else 1.0

    def compile_arguments(self, backend: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """The keywords for `torch.compile` that select `backend`, merged with the caller's."""
        return {**arguments, "backend": backend}

    def kernel_pattern(self, backend: str) -> re.Pattern[str] | None:
        """Matches a call to a generated kernel in Inductor's wrapper source; group 1 is the kernel's name.

        None for a backend that generates no kernels.
        """
        return None

    def fallback_kernel_pattern(self, backend: str) -> re.Pattern[str] | None:
        """The same for a kernel that another code generator wrote, after the backend's own had failed in silence."""
        return None

    def raising_gaps(self) -> contextlib.AbstractContextManager[None]:
        """A block that raises NotEmulated if the emulator met a gap in it, whatever else happened there."""
        return contextlib.nullcontext()

    def without_kernels(self) -> contextlib.AbstractContextManager[None]:
        """A block in which operators allocate their outputs and compute nothing, so inputs need no valid values."""
        raise OutsideLimits("only the emulator can run an operator's wrapper without its kernel")

    def take_gaps(self) -> list[Gap]:
        """Those since the last call."""
        return []

    def poisons(self, error: BaseException) -> bool:
        """Whether the process cannot use the device after this error."""
        return False

    def is_unsupported(self, error: BaseException) -> bool:
        """Whether the device says that it does not implement the operator or dtype."""
        return isinstance(error, NotImplementedError) or "not implemented for" in str(error)

    def advice(self, error: BaseException) -> str:
        """What to do about this error, where its own words would mislead."""
        return ""

    def backend_limit(self, backend: str) -> str | None:
        """Why this target cannot run a backend that it has, as the reason for a skip."""
        return None

    def dtype_limit(self, dtype: torch.dtype) -> str | None:
        """The documented limit that rules out this dtype, as the reason for a skip."""
        return None

    def tensor_limit(self, tensor: torch.Tensor) -> str | None:
        """The documented limit that rules out an input or an output like this CPU tensor."""
        return self.dtype_limit(tensor.dtype)

    def argument_limit(self, value: object) -> str | None:
        """The documented limit that rules out this argument, such as a memory format. Never given a tensor."""
        return None

    def nonfinite_limit(self) -> str | None:
        """The documented reason why NaN and infinity cannot be checked on this chip."""
        return None

    def reduced_precision(self) -> frozenset[str]:
        """Which of "matmul", "conv" and "rnn" now round float32 operands to a 10-bit mantissa (HF32, TF32)."""
        return frozenset()


def inductor_arguments(arguments: dict[str, Any], npu_backend: str) -> dict[str, Any]:
    """Keywords for `torch.compile` that run Inductor with one of torch_npu's code generators."""
    arguments = dict(arguments)
    # torch.compile refuses `mode` together with `options`, so the mode is spelled out as options.
    mode = arguments.pop("mode", None)
    from_mode = options_of_mode(mode) if mode else {}
    options = {**from_mode, **(arguments.pop("options", None) or {}), "npu_backend": npu_backend}
    return {**arguments, "backend": "inductor", "options": options}
