"""An active run without workers: -n0, -s, --pdb. It cannot survive a crash or replace a poisoned process."""

import contextlib
from collections.abc import Generator

import psutil
import pytest

from pytest_npu.collection.item_info import LISTED, info_of
from pytest_npu.collection.sources import describe_collection
from pytest_npu.execution.runner import ItemRunner
from pytest_npu.session.recorder import ResultRecorder


class InProcess:
    def __init__(self, recorder: ResultRecorder, runner: ItemRunner) -> None:
        self._recorder = recorder
        self._runner = runner
        self._in_listed_test = False
        self._earlier_children = set(psutil.Process().children(recursive=True))  # of whoever called pytest.main

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        """Leaves the loop itself to pytest, with only the tests that have no result yet."""
        tests = [info_of(item) for item in session.items]
        to_run = {test.id for test in self._recorder.start(tests, describe_collection(session))}
        session.items = [item for item in session.items if info_of(item).id in to_run]

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        recorder, test = self._recorder, info_of(item)
        if reason := recorder.store.stop_reason or recorder.preflights.why_blocked(test.backend):
            recorder.record_not_run(test, reason)
            return True
        item.stash[LISTED] = recorder.listed_outcomes(test)
        self._in_listed_test = bool(item.stash[LISTED])
        result, reports = self._runner.run(item, lambda: self._next_to_run(item, nextitem))
        self._in_listed_test = False
        result.host = recorder.store.run.info.host
        if self._runner.repro:
            recorder.store.folder.attach_repro(result, *self._runner.repro)
        recorder.record(test, result, reports)
        if self._runner.device_lost:
            recorder.store.stop(f"{test.id} poisoned the device, and a run without workers cannot replace its process")
        return True

    @pytest.hookimpl(wrapper=True)  # before the session counts it
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        """A subtest is reported before its test has a final result. An unlisted failure still fails the test."""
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
        if following is None or info_of(item).is_preflight:
            return None
        return None if self._recorder.preflights.why_blocked(info_of(following).backend) else following
