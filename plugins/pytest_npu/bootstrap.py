"""Registers the plugin objects that this process needs: as the controller, as a worker, or as both."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from npu_conformance.errors import SetupError
from npu_conformance.targets.base import ASCEND_BACKENDS, EAGER_ONLY
from pytest_npu import private_names
from pytest_npu.collection import recorded_calls
from pytest_npu.collection.selection import Selection
from pytest_npu.execution.captured_output import OutputLimit
from pytest_npu.execution.device import DeviceConfig, DeviceContext, check_backends_exist, device_context
from pytest_npu.execution.memory_gate import MemoryGate
from pytest_npu.execution.other_plugins import measure_coverage_in_workers
from pytest_npu.execution.process_exit import forbid_silent_exit
from pytest_npu.execution.runner import ItemRunner
from pytest_npu.execution.timeout import AlarmTimer, Timer
from pytest_npu.machines.machine import Machine, MachineInfo
from pytest_npu.session.in_process import InProcess
from pytest_npu.session.recorder import ResultRecorder
from pytest_npu.session.run_info import describe_run
from pytest_npu.session.shutdown import Shutdown
from pytest_npu.settings import npu_settings
from pytest_npu.terminal.progress import Progress
from pytest_npu.terminal.summary import Summary

_GENERATORS = (*ASCEND_BACKENDS, "inductor")
_ONLY_PRINTS = ("help", "version", "markers", "cacheshow")
_ONLY_COLLECTS = ("collectonly", "showfixtures", "show_fixtures_per_test", "setupplan", "setuponly")


def start_active_run(config: pytest.Config) -> None:
    if _any_option(config, _ONLY_PRINTS):
        return
    junit_copy = None if hasattr(config, "workerinput") else _take_junit_path(config)
    settings = npu_settings(config)
    if settings.calls:  # also in each worker, which parses the command line itself
        with _as_usage_error():
            recorded_calls.select_the_suite(config, settings.calls)
    # Inductor's own imports raise this one, in every worker.
    config.addinivalue_line("filterwarnings", r"ignore:`torch\.jit\.script_method` is")
    config.pluginmanager.register(Selection(), "npu-selection")
    config.pluginmanager.register(MemoryGate(), "npu-memory-gate")
    config.pluginmanager.register(OutputLimit(), "npu-output-limit")
    if settings.upstream:
        from pytest_npu.upstream.mode import UpstreamMode

        config.pluginmanager.register(UpstreamMode(), "npu-upstream")
    if hasattr(config, "workerinput"):
        from pytest_npu.workers.worker import Worker

        config.pluginmanager.register(Worker(config), "npu-worker")
    else:
        config.pluginmanager.register(_MainProcess(config, junit_copy), "npu-main")


def start_inactive_run(config: pytest.Config) -> None:
    """Start the device before any test runs, because the simulator cannot be installed after a backward pass."""
    with contextlib.suppress(pytest.fail.Exception):  # the fixtures raise it again, in the tests that use them
        device_context(config)
    if not config.pluginmanager.has_plugin("npu-memory-gate"):
        config.pluginmanager.register(MemoryGate(), "npu-memory-gate")


def _take_junit_path(config: pytest.Config) -> Path | None:
    """pytest's own writer would lose crashed tests and fail the schema, so --junitxml gets a copy of ours."""
    given, config.option.xmlpath = getattr(config.option, "xmlpath", None), None
    if not given or _any_option(config, _ONLY_COLLECTS):
        return None
    path = config.invocation_params.dir / Path(os.path.expandvars(given)).expanduser()
    with contextlib.suppress(OSError):  # the recorder reports a path that cannot be written
        if path.is_file():  # if this run is killed, an earlier run's verdict must not be mistaken for its own
            path.resolve().unlink()
    return path


class _MainProcess:
    """Sets up the process that the user started, once xdist has decided whether there are workers."""

    def __init__(self, config: pytest.Config, junit_copy: Path | None) -> None:
        self._settings, self._junit_copy = npu_settings(config), junit_copy
        self._collects_only = _any_option(config, _ONLY_COLLECTS)
        self._every_card = getattr(config.option, "numprocesses", None) in ("auto", "logical")
        if config.pluginmanager.has_plugin("xdist"):
            if self._collects_only:  # workers would report each test that they had only set up as passed
                config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
            elif config.option.numprocesses is None and not config.option.tx:
                interactive = config.option.capture == "no" or _any_option(config, ("usepdb", "trace"))
                config.option.numprocesses = 0 if interactive else 1
                if not interactive:
                    measure_coverage_in_workers(config)

    @pytest.hookimpl(trylast=True)  # after xdist, whose session is replaced
    def pytest_configure(self, config: pytest.Config) -> None:
        from npu_conformance.utils.hypothesis_internals import DRAWS_LOCAL_CONSTANTS

        private_names.require("pytest", *(["hypothesis"] if DRAWS_LOCAL_CONSTANTS else []))
        with _as_usage_error():
            if config.pluginmanager.has_plugin("dsession"):
                self._start_controller(config)
            elif self._collects_only:
                with contextlib.suppress(SetupError):  # listing tests needs no card
                    self._start_device(config, *self._local_machine(config), Timer())
            else:
                self._start_in_process(config)

    def _start_controller(self, config: pytest.Config) -> None:
        private_names.require("pytest-xdist", "execnet")
        from pytest_npu.workers.controller import Controller

        controller = Controller(config, self._every_card)
        recorder, progress = self._start_recording(config, controller.machines, controller.describe_workers())
        config.pluginmanager.register(Shutdown(config, recorder, controller.final_problems), "npu-shutdown")
        controller.start(recorder, progress.print_if_due)

    def _start_in_process(self, config: pytest.Config) -> None:
        if self._settings.budget:
            raise SetupError("--npu-budget needs workers. Leave out -n0, -s and --pdb.")
        generators = [name for name in self._settings.backends if name in _GENERATORS]
        machine, info = self._local_machine(config)
        if len(generators) > 1 and info.target in ("ascend", "emulator", "sim"):
            raise SetupError(
                f"--npu-backend: {' and '.join(generators)} cannot share a process, because torch_npu's backends patch "
                "Inductor permanently. Name one, or leave out -n0, -s and --pdb so that each gets its own workers."
            )
        recorder, _ = self._start_recording(config, [info], f"in this process, on card {info.cards[0]}")
        timer = Timer() if _any_option(config, ("usepdb", "trace")) else AlarmTimer()
        context = self._start_device(config, machine, info, timer)
        for card, fault in context.probe().items():
            raise SetupError(f"Card {card} failed its probe: {fault}")
        runner, patch = ItemRunner(context), pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        forbid_silent_exit(patch)
        for plugin in (timer, runner, InProcess(recorder, runner), _BackendCheck()):
            config.pluginmanager.register(plugin)
        config.pluginmanager.register(Shutdown(config, recorder, machine.final_problems), "npu-shutdown")

    def _local_machine(self, config: pytest.Config) -> tuple[Machine, MachineInfo]:
        settings = self._settings
        machine = Machine(settings.target, settings.simulator)
        config.add_cleanup(machine.close)
        return machine, machine.describe(list(settings.cards), 1, list(settings.backends))

    def _start_device(self, config: pytest.Config, machine: Machine, info: MachineInfo, timer: Timer) -> DeviceContext:
        backends = sorted(self._settings.backends, key=lambda name: (name not in _GENERATORS, name == EAGER_ONLY))
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        machine.prepare()
        for name, value in machine.environment(info.cards, backends[0], 1).items():
            patch.setenv(name, value)
        context = DeviceContext(DeviceConfig(info.target, self._settings.simulator, info.folder, info.cards), timer)
        context.start()
        context.attach(config)
        return context

    def _start_recording(
        self, config: pytest.Config, machines: list[MachineInfo], workers: str
    ) -> tuple[ResultRecorder, Progress]:
        info = describe_run(self._settings, machines)
        recorder = ResultRecorder(config, info, self._junit_copy, machines[0].survey.backends)
        warnings = [f"warning: {warning}" for machine in machines for warning in machine.survey.warnings]
        progress = Progress(config, recorder.store)
        for plugin in (recorder, Summary(recorder.store, [workers, *warnings]), progress):
            config.pluginmanager.register(plugin)
        return recorder, progress


class _BackendCheck:
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        with _as_usage_error():
            check_backends_exist(npu_settings(session.config).backends)


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise pytest.UsageError(str(error)) from error


def _any_option(config: pytest.Config, names: tuple[str, ...]) -> bool:
    return any(getattr(config.option, name, None) for name in names)
