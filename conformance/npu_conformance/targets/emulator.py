"""The `emulator` target: the real torch_npu over our runtime. It is the `ascend` target in all but its set-up."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from npu_conformance.errors import NotEmulated, OptionError, SetupError
from npu_conformance.targets.ascend import AscendTarget, backends
from npu_conformance.targets.ascend.installation.wheel import BACKEND_VARIABLE, DEFAULT_BACKEND
from npu_conformance.targets.ascend.survey import look
from npu_conformance.targets.base import Gap, Survey
from npu_conformance.targets.child_survey import survey_in_child
from npu_emulator import EmulatorError, Machine, gaps
from npu_emulator.machine import MESSAGES_VARIABLE, TRITON_BACKENDS
from npu_emulator.setup.installation import Installation, source_digest
from npu_emulator.setup.wheels import portable_name
from npu_reports.names import backend_name

_NOT_EMULATED = ("mlir", "dvm")


class EmulatorTarget(AscendTarget):
    name = "emulator"

    def __init__(self, folder: Path | None = None, memory: int | None = None, **shape: Any) -> None:
        """`folder` is shared by the processes of one run. The other arguments are those of the options."""
        if memory is not None:
            shape["memory_mb"] = str(-(-memory // 2**20))
        with _raised_as(SetupError):
            self._machine = Machine.from_environment(**shape)
        self._folder, self._wheel_option = folder, shape.get("wheel")
        self._taken: list[Gap] = []
        self._gap_file = f"{os.getpid()}.gaps"  # a rank gets a copy of this target, and its gaps are the test's

    def survey(self, thorough: bool = False, only: Sequence[int] = ()) -> Survey:
        try:
            installation = self._installation(None)
        except SetupError as error:
            return Survey(problems=[str(error)])
        survey = survey_in_child(look, thorough, only, installation.environment())
        survey.fingerprint += source_digest()
        for name in survey.backends:
            if _code_generator(name) in TRITON_BACKENDS:
                survey.backends[name] = ""  # see prepare_backend
            elif self.backend_limit(name):
                survey.backends[name] = "a compiler, which the emulator does not have"
        return survey

    def prepare_backend(self, backend: str) -> None:
        self._installation(backend)

    def prepare_imports(self) -> None:
        with _raised_as(OptionError):
            Installation.prepare(self._machine).enter()

    def process_environment(self, cards: Sequence[int], backend: str | None) -> dict[str, str]:
        # With CI set, the wheel's triton_experimental does not load. That is a known defect, and would hide all others.
        ours = {**self._installation(backend).environment(), "CI": ""}
        return {**super().process_environment(cards, backend), **ours}

    def script_preamble(self, backend: str | None) -> str:
        shape = dataclasses.asdict(self._machine_for(backend))
        shape["wheel"] = self._wheel_option or portable_name(self._machine.wheel)
        lines = [
            "# The next three lines start the emulator. Delete them to run this on a card.",
            "import npu_emulator",
            "os.environ['CI'] = ''",
            f"npu_emulator.install(npu_emulator.Machine({', '.join(f'{k}={v!r}' for k, v in shape.items())}))",
        ]
        return "\n".join([AscendTarget().script_settings(backend), *lines, self.import_source])

    @property
    def machine_name(self) -> str:
        return f"emulator:{self._folder or os.getpid()}"

    def activate(self) -> None:
        if self._folder:
            os.environ[gaps.VARIABLE] = str(self._folder / self._gap_file)
            os.environ[MESSAGES_VARIABLE] = str(self._folder)  # a rank that is killed leaves some behind
        self.prepare_imports()
        super().activate()

    def backend_limit(self, backend: str) -> str | None:
        name = _code_generator(backend)
        return f"the emulator cannot run the kernels of the {name} backend" if name in _NOT_EMULATED else None

    @contextlib.contextmanager
    def raising_gaps(self) -> Iterator[None]:
        self._taken += _new_gaps(handled=False)  # earlier ones are not this call's
        try:
            yield
        except Exception:
            self._raise_new_gap()
            raise
        self._raise_new_gap()

    def without_kernels(self) -> contextlib.AbstractContextManager[None]:
        from npu_emulator.eager.wrappers import without_values

        return without_values()

    def take_gaps(self) -> list[Gap]:
        taken, self._taken = self._taken, []
        return [*taken, *_new_gaps(handled=False)]

    def _raise_new_gap(self) -> None:
        if new := _new_gaps(handled=True):
            self._taken += new
            raise NotEmulated(new[0].reason)

    def _installation(self, backend: str | None) -> Installation:
        with _raised_as(SetupError):
            return Installation.prepare(self._machine_for(backend))

    def _machine_for(self, backend: str | None) -> Machine:
        return dataclasses.replace(self._machine, triton=_code_generator(backend) in TRITON_BACKENDS)


def _new_gaps(handled: bool) -> list[Gap]:
    return [Gap(reason, detail, handled) for reason, detail in gaps.take()]


def _code_generator(backend: str | None) -> str | None:
    if backend == backends.INDUCTOR:
        return backend_name(os.environ.get(BACKEND_VARIABLE) or DEFAULT_BACKEND)
    return backend


@contextlib.contextmanager
def _raised_as(kind: type[SetupError]) -> Iterator[None]:
    try:
        yield
    except EmulatorError as error:
        raise kind(str(error)) from error
