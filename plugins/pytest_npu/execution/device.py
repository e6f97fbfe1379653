"""The device of the process that runs tests."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from npu_conformance.errors import SetupError
from npu_conformance.execute.seeding import seed_everything
from npu_conformance.targets import Target, choose_target, make_target
from npu_conformance.targets.base import ASCEND_BACKENDS, EAGER_ONLY
from npu_conformance.targets.torch_build import require_supported_torch
from npu_conformance.torch_internals.inductor import TRACE_LOGGER
from npu_reports.utils.gc_pause import gc_paused
from pytest_npu import activation
from pytest_npu.collection.item_info import (
    LISTED,
    backend_of,
    canonical_id,
    cards_needed,
    info_of,
    parameter,
    shipped_path,
)
from pytest_npu.execution.seeding import derived_seed, seed_of
from pytest_npu.execution.timeout import Timer
from pytest_npu.settings import npu_settings

if TYPE_CHECKING:
    import torch

    from npu_conformance.check.checker import Checker, Evidence
    from npu_conformance.distributed.ranks import KeptGroup, Ranks

EVIDENCE: pytest.StashKey[Evidence] = pytest.StashKey()
_CONTEXT: pytest.StashKey[DeviceContext] = pytest.StashKey()
_started: list[DeviceContext] = []  # for largeTensorTest, which is given no config


@dataclass
class DeviceConfig:
    """Which target and cards a process is to use."""

    target: str
    simulator: dict[str, Any] = field(default_factory=dict)
    folder: str | None = None  # shared by this run's processes on this host
    cards: list[int] = field(default_factory=list)  # empty if the process was not pinned
    shared: bool = False  # other workers use these cards too


class DeviceContext:
    """The target and the devices of this process, its group of ranks, and the timer of the running test."""

    def __init__(self, config: DeviceConfig, timer: Timer | None = None) -> None:
        self.config = config
        self.timer = timer or Timer()
        folder = Path(config.folder) if config.folder else None
        self.target: Target = make_target(config.target, config.simulator, folder)
        self.devices: list[torch.device] = []
        self.ranks: KeptGroup | None = None

    @property
    def cards(self) -> list[int]:
        return self.config.cards or list(range(len(self.devices)))

    def start(self) -> None:
        with gc_paused():  # it imports torch
            self.target.activate()
        self.devices = self.target.devices()
        if self.config.cards and len(self.devices) != len(self.config.cards):
            raise SetupError(
                f"This process was bound to cards {self.config.cards} by {self.target.visibility_variable}, but sees "
                f"{len(self.devices)}. Either a card was lost, or something used the device or changed the variable "
                "before the tests began."
            )
        if not self.devices:
            raise SetupError(f"The {self.target.name} target has no card. --npu-doctor says why.")
        from npu_conformance.torch_internals.dynamo import CompileMonitor

        CompileMonitor.before_each_compile = self.timer.renew
        _started.append(self)

    def attach(self, config: pytest.Config) -> None:
        config.stash[_CONTEXT] = self
        config.pluginmanager.register(_Hooks(self), "npu-context")

    def probe(self) -> dict[int, str]:
        """What is wrong with each card that no longer computes."""
        from npu_conformance.targets.health import probe

        return {self.cards[position]: fault for position, fault in probe(self.target, self.devices).items()}

    def checker_for(self, item: pytest.Item) -> Checker:
        from npu_conformance.check.checker import Checker

        settings = npu_settings(item.config)
        checker = Checker(self.target, self.devices[0], backend_of(item), settings.precision)
        checker.pack_size = settings.pack or checker.pack_size
        checker.allows_every_trait = shipped_path(item.path) is not None
        item.stash[EVIDENCE] = checker.evidence
        return checker

    def ranks_for(self, item: pytest.Item, checker: Checker, seed: int) -> Ranks:
        from npu_conformance.distributed.ranks import KeptGroup, Ranks, TimeLimit

        if item.get_closest_marker("npu_cards") is None:  # with one rank, a test of a collective would check nothing
            pytest.fail("npu_ranks needs the number of ranks: add @pytest.mark.npu_cards(2)", pytrace=False)
        self.ranks = self.ranks or KeptGroup(self.target, self.config.folder)
        return Ranks(cards_needed(item), checker, seed, self.ranks, TimeLimit(info_of(item).timeout, self.timer.paused))


class _Hooks:
    def __init__(self, context: DeviceContext) -> None:
        self._context = context

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not self._is_ours(item):
            return
        context = self._context
        if len(context.devices) < (needed := cards_needed(item)):
            pytest.skip(too_few_cards(needed, len(context.devices)))
        dtype = parameter(item, "npu_dtype")
        if isinstance(dtype, sys.modules["torch"].dtype) and (limit := context.target.dtype_limit(dtype)):
            pytest.skip(limit)
        if (backend := backend_of(item)) and (limit := context.target.backend_limit(backend)):
            pytest.skip(limit)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: pytest.FixtureRequest) -> Generator[None, object, object]:
        # A fixture with a wider scope is set up in its first test, so it must not depend on that test's seed.
        if self._is_ours(request.node) and not fixturedef.argname.startswith("npu_"):
            owner = canonical_id(request.node) if request.scope != "session" else ""
            seed_everything(derived_seed(request.config, owner, fixturedef.argname), self._context.target)
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)  # inside the wrapper in which pytest captures logs
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        if self._is_ours(item):
            seed_everything(seed_of(item), self._context.target)
            _keep_torch_trace_off()
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """After a failure that nobody has explained, messages may still be on their way between the ranks."""
        report = yield
        uses_ranks = "npu_ranks" in getattr(item, "fixturenames", ())
        if report.failed and uses_ranks and self._context.ranks and not item.stash.get(LISTED, None):
            self._context.ranks.kill()
        return report

    def pytest_sessionfinish(self) -> None:
        if self._context.ranks:
            self._context.ranks.close()

    def pytest_unconfigure(self) -> None:
        if self._context in _started:
            _started.remove(self._context)

    @staticmethod
    def _is_ours(node: Any) -> bool:
        return activation.is_active(node.config) or activation.uses_device(node)


def _keep_torch_trace_off() -> None:
    """Any handler on this logger makes every compile dump its graphs, and pytest adds its own to all loggers."""
    trace = logging.getLogger(TRACE_LOGGER)
    for handler in list(trace.handlers):
        if type(handler).__module__.startswith("_pytest"):
            trace.removeHandler(handler)


def too_few_cards(needed: int, available: int) -> str:
    return f"needs {needed} cards, and this run has {available}"


def check_backends_exist(backends: tuple[str, ...]) -> None:
    """Called after collection, since a conftest may register a backend of its own."""
    known = [*ASCEND_BACKENDS, "inductor", EAGER_ONLY]
    for backend in backends:
        if backend not in known:
            from npu_conformance.execute.compiled import check_registered

            check_registered(backend, known)


def device_context(config: pytest.Config) -> DeviceContext:
    if _CONTEXT not in config.stash:
        try:
            context = _start_unpinned(hasattr(config, "workerinput"))
        except SetupError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        context.attach(config)
    return config.stash[_CONTEXT]


def current_or_none() -> DeviceContext | None:
    return _started[-1] if _started else None


def current() -> DeviceContext:
    return current_or_none() or _start_unpinned("PYTEST_XDIST_WORKER" in os.environ)


def _start_unpinned(in_worker: bool) -> DeviceContext:
    """For a run that sets no option of ours, or is not pytest's at all."""
    if in_worker:
        raise SetupError(
            "No --npu-* option is set, so the xdist workers were not pinned and would all use card 0. "
            "Add --npu-target=auto, or any other --npu-* option."
        )
    require_supported_torch()
    context = DeviceContext(DeviceConfig(choose_target("auto")))
    if problems := context.target.survey().problems:
        raise SetupError("\n".join(problems))
    context.target.prepare(lambda text: print(text, file=sys.stderr))
    context.start()
    return context
