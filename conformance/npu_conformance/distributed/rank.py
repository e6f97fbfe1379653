"""The process of one rank."""

import faulthandler
import fcntl
import importlib
import importlib.util
import multiprocessing
import os
import pickle
import signal
import sys
import time
import traceback
import unittest
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from npu_conformance.check.checker import Checker
from npu_conformance.check.classify import classify
from npu_conformance.check.compare import compile_monitored, side_of
from npu_conformance.distributed.messages import Raised, Reply, Request, dumps
from npu_conformance.errors import CheckFailed, first_line
from npu_conformance.execute.seeding import seed_everything
from npu_conformance.targets import Target
from npu_conformance.targets.health import probe
from npu_conformance.torch_internals.distributed import open_groups
from npu_conformance.torch_internals.dynamo import forget_compiled_code
from npu_reports.outcomes import Outcome

STACK_SIGNAL = signal.SIGURG  # ignored by default, and not used by torch
_REFUSALS = (RuntimeError, ValueError, TypeError)
_MAX_OPEN_GROUPS = 8  # each holds buffers on its cards: 400 MB with HCCL's defaults


@dataclass(frozen=True)
class Rank:
    """The first argument of a function that `npu_ranks` runs. Its device is current, and the default group is ready."""

    index: int
    size: int
    device: torch.device
    _checker: Checker = field(repr=False)

    def compile(self, function: Callable[..., Any], /, **arguments: Any) -> Any:
        """`torch.compile` for the test's backend. A call in which no compiled graph runs fails."""
        if self._checker.backend is None:
            raise TypeError("rank.compile needs a backend: give the test the fixture npu_backend")
        return compile_monitored(self._checker, function, **arguments)


def output_file(folder: Path, index: int) -> Path:
    return folder / f"{index}.output"


def stack_file(folder: Path, index: int) -> Path:
    return folder / f"{index}.stack"


def serve(connection: Connection, target: Target, index: int, size: int, folder: Path) -> None:
    """Join the group, then answer each request. It returns when the test's process closes the connection."""
    _end_with_parent()
    with open(output_file(folder, index), "ab") as output, open(stack_file(folder, index), "w") as stack:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
        faulthandler.enable(stack, all_threads=False)
        faulthandler.register(STACK_SIGNAL, stack)
        try:
            device = _join(target, index, size, folder)
        except Exception as error:
            connection.send(Reply(error=_describe(error, target), reusable=False))
            return
        connection.send(Reply())
        while request := connection.recv():
            reply = _answer(request, Rank(index, size, device, Checker(target, device, request.backend)))
            sys.stdout.flush()
            sys.stderr.flush()
            connection.send(reply)
        dist.destroy_process_group()


def _end_with_parent() -> None:
    """Have the kernel kill this rank and its children when the test's process dies, even if the rank hangs."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    os.setsid()
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
    if not parent.is_alive():
        sys.exit(1)


def _join(target: Target, index: int, size: int, folder: Path) -> torch.device:
    os.environ.update(RANK=str(index), LOCAL_RANK=str(index), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    torch.set_num_threads(max(torch.get_num_threads() // size, 1))  # the ranks share their worker's cores
    target.activate()
    device = target.devices()[index]
    target.module.set_device(device)
    store = dist.FileStore(str(folder / "store"), size)
    dist.init_process_group(dist.get_default_backend_for_device(device), store=store, rank=index, world_size=size)
    return device


def _answer(request: Request, rank: Rank) -> Reply:
    target, world = rank._checker.target, dist.group.WORLD
    reply = Reply(evidence=rank._checker.evidence)
    try:
        function, args, kwargs = _load(request)
        target.module.set_device(rank.device)
        seed_everything(request.seed, target)
        value = function(rank, *args, **kwargs)
        target.synchronize(rank.device)
        reply.value = _pickled_result(value)
    except BaseException as error:  # pytest's own outcomes, and SystemExit, are no Exception
        # The other ranks may be waiting for this one, so nothing here may wait for the device.
        return Reply(error=_describe(error, target), reusable=not target.poisons(error), evidence=reply.evidence)
    if request.backend:
        forget_compiled_code()
    for fault in probe(target, [rank.device]).values():
        # HCCL refuses a call in torch_npu's task queue, whose one error is lost if an event's destructor gets it.
        reply.error = Raised(Outcome.DEVICE_LOST, f"returned, but then {fault}", "", time.monotonic(), is_refusal=True)
    reply.reusable = not reply.error and dist.group.WORLD is world and open_groups() <= _MAX_OPEN_GROUPS
    return reply


def _load(request: Request) -> Any:
    sys.path[:] = request.path
    os.chdir(request.directory)
    name, file = request.module
    # By its file, because pytest can load a test module that no import would find.
    if file and name not in sys.modules and not _is_importable(name):
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return pickle.loads(request.call)


def _is_importable(name: str) -> bool:
    importlib.invalidate_caches()
    try:
        return importlib.util.find_spec(name) is not None
    except ImportError:
        return False


def _pickled_result(value: Any) -> bytes:
    try:
        return dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"the result cannot be sent to the test's process: {error}") from None


def _describe(error: BaseException, target: Target) -> Raised:
    now = time.monotonic()
    if isinstance(error, unittest.SkipTest) or type(error).__name__ == "Skipped":  # pytest's, which we do not import
        return Raised(Outcome.SKIPPED, str(error), "", now)
    below_the_harness = error.__traceback__ and (error.__traceback__.tb_next or error.__traceback__)
    stack = "".join(traceback.format_exception(type(error), error, below_the_harness)).rstrip()
    summary = f"found: {error.summary}" if isinstance(error, CheckFailed) else f"raised {first_line(error)}"
    return Raised(classify(error, side_of(error), target), summary, stack, now, isinstance(error, _REFUSALS))
