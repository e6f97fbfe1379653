"""An active run without workers: -n0, -s, --pdb. Nothing here can outlive a crash or replace a poisoned process."""

from __future__ import annotations

import contextlib
from collections.abc import Generator

import psutil
import pytest

from pytest_npu.collection.item_info import LISTED, info_of
from pytest_npu.execution.runner import ItemRunner
from pytest_npu.session.recorder import ResultRecorder


class InProcess:
    def __init__(self, recorder: ResultRecorder, execution: ItemRunner) -> None:
        self._recorder = recorder
        self._execution = execution
        self._in_listed_test = False
        self._earlier_children = set(psutil.Process().children(recursive=True))  # of whoever called pytest.main

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        """Leaves the loop itself to pytest, with only the tests that have no result yet."""
        to_run = {plan.id for plan in self._recorder.admit([info_of(item) for item in session.items])}
        session.items = [item for item in session.items if info_of(item).id in to_run]

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        recorder, plan = self._recorder, info_of(item)
        if reason := recorder.stopped or recorder.blocked(plan.backend):
            recorder.abandon(plan, reason)
            return True
        item.stash[LISTED] = recorder.listed_outcomes(plan)
        self._in_listed_test = bool(item.stash[LISTED])
        result, reports = self._execution.run(item, lambda: self._next_to_run(item, nextitem))
        self._in_listed_test = False
        result.host = recorder.run.info.host
        if self._execution.repro:
            recorder.folder.attach_repro(result, *self._execution.repro)
        recorder.settle(plan, result, reports)
        if self._execution.device_lost:
            recorder.stopped = f"{plan.id} poisoned the device, and a run without workers cannot replace its process"
        return True

    @pytest.hookimpl(wrapper=True)  # before the session counts it
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        """A subtest is reported before the recorder has judged its test. If it is not as listed, the test will fail."""
        if self._in_listed_test and report.failed:
            report.outcome, report.wasxfail = "skipped", "its test is listed"
        return (yield)

    @pytest.hookimpl(trylast=True)  # after fixtures have had the chance to stop what they started
    def pytest_sessionfinish(self, exitstatus: int) -> None:
        if exitstatus == pytest.ExitCode.INTERRUPTED:
            for child in set(psutil.Process().children(recursive=True)) - self._earlier_children:
                with contextlib.suppress(psutil.Error):
                    child.kill()

    def _next_to_run(self, item: pytest.Item, following: pytest.Item | None) -> pytest.Item | None:
        """pytest keeps the fixtures of the next test alive, so it must be one that will run."""
        if following is None or info_of(item).is_preflight or self._recorder.blocked(info_of(following).backend):
            return None
        return following
