"""Surveys and prepares one machine for a run."""

import dataclasses
import hashlib
import os
import re
import shutil
import socket
import tempfile
from pathlib import Path
from typing import Any

import psutil

from npu_conformance.errors import SetupError
from npu_conformance.targets import Survey, choose_target, make_target
from npu_conformance.targets.torch_build import require_supported_torch

_HOST_MEMORY_PER_WORKER = 3 << 30
_CARD_MEMORY_PER_WORKER = 2 << 30
_CORES_PER_COMPILING_WORKER = 4  # with one, the kernels of a pack are built in turn, within one time limit
_COMPILE_THREADS = ("TORCHINDUCTOR_COMPILE_THREADS", "TORCHNPU_PRECOMPILE_THREADS")
_MOST_COMPILE_THREADS = 32  # Inductor's own default stops here


@dataclasses.dataclass
class MachineInfo:
    """What the controller knows about a machine."""

    name: str
    target: str
    folder: str
    survey: Survey
    cards: list[int]  # those that the run may use
    workers_per_card: int
    needs_pinning: bool


class Machine:
    """Runs on the machine itself. It holds the target, its survey and the run's temporary folder there."""

    def __init__(self, target: str, simulator: dict[str, Any]) -> None:
        name = choose_target(target)
        try:
            self._folder = Path(tempfile.mkdtemp(prefix="pytest-npu-"))
        except OSError as error:
            raise SetupError(f"Cannot make a temporary folder for the run: {error}") from error
        try:
            self._target = make_target(name, simulator, self._folder)
        except SetupError:
            self.close()
            raise
        self._survey = Survey()
        self._backends: list[str] = []

    def describe(self, cards: list[int], workers_per_card: int | None, backends: list[str]) -> MachineInfo:
        """Survey the machine. Raises SetupError if the run cannot happen here."""
        require_supported_torch()
        survey = self._survey = self._target.survey(thorough=workers_per_card is None, only=cards)
        if survey.problems:
            raise SetupError("\n".join([f"The {self._target.name} target is not usable.", *survey.problems]))
        self._backends = backends
        for backend in backends:
            if problem := self._target.check_backend(backend, survey):
                raise SetupError(f"--npu-backend: {problem}")
        if missing := [card for card in cards if card not in survey.cards]:
            variable = self._target.visibility_variable
            hidden = f" ({variable}={os.environ[variable]})" if variable and variable in os.environ else ""
            visible = f"The visible cards are {_joined(survey.cards)}{hidden}."
            raise SetupError(f"--npu-cards: there is no card {_joined(missing)}. {visible}")
        cards = cards or survey.cards
        return MachineInfo(
            name=socket.gethostname(),
            target=self._target.name,
            folder=str(self._folder),
            survey=survey,
            cards=cards,
            workers_per_card=workers_per_card or self._workers_that_fit(cards),
            needs_pinning=self._target.visibility_variable is not None,
        )

    def prepare(self) -> None:
        self._target.prepare(lambda text: print(text, flush=True))
        for backend in self._backends:
            self._target.prepare_backend(backend)

    def environment(self, cards: list[int], backend: str | None, workers: int) -> dict[str, str]:
        """The variables of a process that runs tests, given how many such processes share this host."""
        threads = max(_cores() // workers, 1)
        counts = {"OMP_NUM_THREADS": threads, **dict.fromkeys(_COMPILE_THREADS, min(threads, _MOST_COMPILE_THREADS))}
        shares = {name: os.environ.get(name, str(count)) for name, count in counts.items()}
        cache = {"TORCHINDUCTOR_CACHE_DIR": str(self._compile_cache(backend))}
        return {**shares, **cache, **self._target.process_environment(cards, backend)}

    def final_problems(self) -> list[str]:
        return self._target.final_problems()

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _workers_that_fit(self, cards: list[int]) -> int:
        free = [free for card, (free, _) in zip(self._survey.cards, self._survey.memory, strict=True) if card in cards]
        compiles = not self._survey.stand_in and any(backend in self._survey.backends for backend in self._backends)
        by_cores = _cores() // (_CORES_PER_COMPILING_WORKER if compiles else 1)
        by_host = min(by_cores, psutil.virtual_memory().available // _HOST_MEMORY_PER_WORKER) // len(cards)
        return max(min(by_host, min(free) // _CARD_MEMORY_PER_WORKER), 1)

    def _compile_cache(self, backend: str | None) -> Path:
        """Inductor's own keys leave out torch_npu, CANN and a backend chosen by the environment."""
        user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pytest-npu")
        ours = Path(os.environ.get("PYTEST_NPU_CACHE") or user_cache, "inductor").expanduser()
        toolchain = repr((self._survey.chip, sorted(self._survey.versions.items()))) + self._survey.fingerprint
        name = f"{self._target.name}-{backend}-{hashlib.sha256(toolchain.encode()).hexdigest()[:12]}"
        return Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR") or ours, re.sub(r"[^\w.-]", "_", name)).absolute()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _joined(cards: list[int]) -> str:
    return ", ".join(map(str, cards))
