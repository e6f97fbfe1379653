"""The messages between the controller and a worker. pytest's own reports travel on xdist's channel."""

from typing import Any

import msgspec

from npu_reports.outcomes import Outcome
from npu_reports.records import Collection, Result
from pytest_npu.collection.item_info import ItemInfo
from pytest_npu.execution.device import DeviceConfig


class Message(msgspec.Struct, tag=True):
    def encode(self) -> Any:
        return sendable(msgspec.to_builtins(self, builtin_types=(bytes,), enc_hook=float))


class WorkerConfig(Message):
    device: DeviceConfig
    distribution: str  # the controller's --dist, which xdist hides from its workers
    sends_tests: bool  # the controller does not have the list of tests yet
    remote: bool
    start_delay: float  # seconds, for xdist's --ramp
    launcher: str | None = None  # the command that forks it, in place of starting Python


class RunTest(Message):
    index: int
    listed: list[Outcome]  # the failures that an expectation lists for it


class NextTest(Message):
    index: int | None  # the answer to TeardownStarted: the worker keeps the fixtures that this test shares


class Exit(Message): ...


class BadUsage(Message):
    text: str


class CardsProbed(Message):
    faults: dict[int, str]  # by card; empty if all cards work
    import_path: list[str] | None = None  # None if importing torch before the conftest files could make a difference


class TestsCollected(Message):
    tests: list[ItemInfo]
    collection: Collection = msgspec.field(default_factory=Collection)


class TimerRestarted(Message):
    seconds: float  # 0 for no limit


class TeardownStarted(Message):
    state: str  # what the test has reported so far, for the report of a crash in teardown
    uses_too_much_memory: bool


class TestFinished(Message):
    result: Result
    repro: tuple[str, bytes] | None  # a script and its data
    device_lost: bool


ToWorker = RunTest | NextTest | Exit
ToController = BadUsage | CardsProbed | TestsCollected | TimerRestarted | TeardownStarted | TestFinished


def sendable(value: Any) -> Any:
    """execnet carries only exact built-in types and valid Unicode. One torch.dtype in a report would end the run."""
    if value is None or type(value) in (bool, int, float, bytes):
        return value
    if isinstance(value, dict):
        return {sendable(key): sendable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(sendable, value))
    return str(value).encode(errors="backslashreplace").decode()
