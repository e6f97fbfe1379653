"""The processes of `ForkServer`. This file is run by its path, because pytest must be the first to import a plugin."""

import os
import socket
import sys
from collections.abc import Callable

SOCKET = "fork.socket"  # relative to the run's folder, whose path may be too long for the address of a socket
_STREAMS = [0, 1, 2]
_POLL_SECONDS = 0.02


def request(folder: str, *python_arguments: str) -> None:
    """execnet starts this in place of Python. It hands its streams and its command to the server, and ends."""
    os.chdir(folder)
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(SOCKET)
        socket.send_fds(server, [python_arguments[-1].encode()], _STREAMS)


def serve(folder: str, descriptor: str) -> None:
    """Import torch, and fork for each request. Only a forked process returns from `_fork_on_request`."""
    from multiprocessing.connection import Connection

    directory, inherited_path = os.getcwd(), sys.path[:]
    with Connection(int(descriptor)) as monitor, socket.socket(socket.AF_UNIX) as listener:
        sys.path[:], variables = monitor.recv()
        _import_torch(variables)
        sys.path[:], sys.argv[:] = inherited_path, ["-c"]
        os.chdir(folder)
        listener.bind(SOCKET)
        os.chdir(directory)
        listener.listen()
        monitor.send(None)
        command = _fork_on_request(listener, monitor.fileno(), monitor.send)
    _seed_as_a_new_process()
    exec(command, vars(sys.modules["__main__"]))


def _import_torch(variables: dict[str, str]) -> None:
    import gc

    inherited = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    import pytest  # noqa: F401
    import torch  # noqa: F401

    for name in variables:
        del os.environ[name]
    os.environ.update(inherited)
    gc.freeze()  # or each worker's first collection would copy all these pages


def _fork_on_request(listener: socket.socket, monitor: int, report: Callable[[object], None]) -> bytes:
    import select

    children = 0
    while monitor not in (ready := select.select([listener.fileno(), monitor], [], [], _POLL_SECONDS)[0]):
        # Reported before it is reaped, so that a process which is gone always has a status.
        while children and (end := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            report((end.si_pid, end.si_code, end.si_status))
            os.waitpid(end.si_pid, 0)
            children -= 1
        if ready:
            with listener.accept()[0] as client:
                command, streams, _, _ = socket.recv_fds(client, 4096, len(_STREAMS))
            is_child = os.fork() == 0
            for stream, number in zip(streams, _STREAMS, strict=False):
                if is_child:
                    os.dup2(stream, number)
                os.close(stream)
            if is_child:
                return command
            children += 1
    os._exit(0)  # the controller has ended


def _seed_as_a_new_process() -> None:
    sys.modules["torch"].default_generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
