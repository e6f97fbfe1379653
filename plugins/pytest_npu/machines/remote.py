"""Calls a `ProcessMonitor` on another machine, through an execnet gateway."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import execnet
import msgspec

from npu_conformance.errors import SetupError
from pytest_npu.machines.process_monitor import ProcessMonitor

P = ParamSpec("P")
R = TypeVar("R")
_SLOW_CALL_SECONDS = 900  # a first survey and a build of the simulator take minutes on a busy machine


class MachineLost(Exception):
    pass


def _remote(
    method: Callable[Concatenate[ProcessMonitor, P], R], seconds: float = 60
) -> Callable[Concatenate[RemoteMonitor, P], R]:
    def call(monitor: RemoteMonitor, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return msgspec.convert(monitor.call(method.__name__, args, kwargs, seconds), get_type_hints(method)["return"])

    return call


class RemoteMonitor:
    """Has the methods of `ProcessMonitor`. After one call fails, every call raises MachineLost."""

    def __init__(self, gateway: execnet.Gateway, target: str, simulator: dict[str, Any]) -> None:
        self._channel = gateway.remote_exec(f"from {__name__} import serve; serve(channel)")
        self._lost: MachineLost | None = None
        self.call("__init__", (target, simulator), {}, 60)

    describe = _remote(ProcessMonitor.describe, _SLOW_CALL_SECONDS)
    prepare = _remote(ProcessMonitor.prepare, _SLOW_CALL_SECONDS)
    worker_environment = _remote(ProcessMonitor.worker_environment)
    watch = _remote(ProcessMonitor.watch)
    exited = _remote(ProcessMonitor.exited)
    interrupt = _remote(ProcessMonitor.interrupt)
    kill = _remote(ProcessMonitor.kill)
    final_problems = _remote(ProcessMonitor.final_problems)
    close = _remote(ProcessMonitor.close)

    def call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any], seconds: float) -> object:
        if self._lost:
            raise self._lost
        try:
            self._channel.send((method, args, kwargs))
            answer, problem = self._channel.receive(seconds)
        except (OSError, EOFError, execnet.RemoteError, execnet.TimeoutError) as error:
            self._lost = MachineLost(str(error).strip().rpartition("\n")[2] or "the connection was closed")
            raise self._lost from error
        except KeyboardInterrupt:
            self._lost = MachineLost("interrupted")  # the next call would receive this call's answer
            raise
        if problem is not None:
            raise SetupError(problem)
        return answer


def serve(channel: execnet.Channel) -> None:
    """Answer the calls of a `RemoteMonitor`, until the controller closes the channel."""
    monitor = None
    try:
        for method, args, kwargs in channel:
            try:
                answer = getattr(monitor, method)(*args, **kwargs) if monitor else None
                monitor = monitor or ProcessMonitor(*args)
                channel.send((msgspec.to_builtins(answer), None))
            except SetupError as error:
                channel.send((None, str(error)))
    finally:
        if monitor:
            monitor.close()
