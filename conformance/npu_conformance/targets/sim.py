"""The simulated npu device. It is addressed, and it fails, the way torch_npu does."""

import dataclasses
import os
import platform
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import npu_sim
import npu_sim.build
import npu_sim.faults
from npu_conformance.errors import OptionError, SetupError
from npu_conformance.targets.ascend import messages
from npu_conformance.targets.ascend.installation import visibility
from npu_conformance.targets.base import ASCEND_BACKENDS, NO_AUTOLOAD, Survey, Target, inductor_arguments
from npu_conformance.targets.cpp_compiler import CPP_KERNEL_CALL, missing_compiler, torch_version

parse_fault = npu_sim.faults.parse


class SimTarget(Target):
    name = "sim"
    device_type = "npu"
    visibility_variable = "ASCEND_RT_VISIBLE_DEVICES"
    import_source = "import torch\nimport npu_sim\nnpu_sim.install()"

    def __init__(self, state: Path | None = None, **shape: Any) -> None:
        try:
            self._machine = npu_sim.Machine(state=state, **shape)
        except ValueError as error:
            raise SetupError(str(error)) from error

    def survey(self, thorough: bool = False, only: Sequence[int] = ()) -> Survey:
        listed, machine = os.environ.get(self.visibility_variable), self._machine
        cards = machine.visible_cards()
        problems = [visibility.visibility_problem(listed, machine.cards)]
        try:
            npu_sim.build.check_buildable()
        except npu_sim.SimulatorError as error:
            problems.append(str(error))
        return Survey(
            cards=cards,
            memory=[[machine.memory, machine.memory] for _ in cards],
            chip=f"simulated-{platform.machine()}",
            versions={"torch": torch_version()},
            backends=dict.fromkeys(("inductor", *ASCEND_BACKENDS), missing_compiler()),
            stand_in="host memory and CPU kernels stood in for the NPU, and Inductor's C++ code generator for "
            "Ascend's compile backends",
            problems=[problem for problem in problems if problem],
        )

    def prepare(self, announce: Callable[[str], None]) -> None:
        try:
            npu_sim.build.ensure_built(announce)
        except npu_sim.SimulatorError as error:
            raise SetupError(str(error)) from error

    def process_environment(self, cards: Sequence[int], backend: str | None) -> dict[str, str]:
        return {**super().process_environment(cards, backend), **self._machine.environment()}

    def script_preamble(self, backend: str | None) -> str:
        machine = dataclasses.replace(self._machine, state=None).environment()
        lines = [f"os.environ.setdefault({key!r}, {value!r})" for key, value in {**machine, **NO_AUTOLOAD}.items()]
        return "\n".join(
            ["# The simulated machine, with any faults that were planted in it.", *lines, self.import_source]
        )

    def final_problems(self) -> list[str]:
        return [
            f"The planted fault {fault} never fired, so this run says nothing about catching it."
            for fault in npu_sim.faults.never_fired(self._machine)
        ]

    @property
    def machine_name(self) -> str:
        return f"sim:{self._machine.state or os.getpid()}"

    def activate(self) -> None:
        try:
            npu_sim.install(self._machine)
        except npu_sim.SimulatorError as error:
            raise OptionError(str(error)) from error

    def compile_arguments(self, backend: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if backend in ASCEND_BACKENDS:
            return inductor_arguments(arguments, backend)
        return super().compile_arguments(backend, arguments)

    def kernel_pattern(self, backend: str) -> re.Pattern[str] | None:
        return CPP_KERNEL_CALL if backend == "inductor" or backend in ASCEND_BACKENDS else None

    def poisons(self, error: BaseException) -> bool:
        return messages.poisons(error)

    def is_unsupported(self, error: BaseException) -> bool:
        return messages.is_unsupported(error) or super().is_unsupported(error)

    def cpu_fallbacks(self, stderr: str) -> list[str]:
        return messages.cpu_fallbacks(stderr)
