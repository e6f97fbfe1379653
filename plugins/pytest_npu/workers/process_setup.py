"""The first code that a new worker runs, before pytest, any conftest or torch. It is sent there as source."""


def set_up(channel):  # type: ignore[no-untyped-def]  # execnet refuses a function that names anything outside itself
    import ctypes
    import functools
    import os
    import signal
    import subprocess
    import sys

    environment, directories = channel.receive()
    os.environ.update(environment)
    for directory in directories:
        if os.path.isdir(directory):
            os.chdir(directory)
            break
    # A group of its own, so that its compile processes can be killed with it.
    if os.getpgrp() != os.getpid():
        os.setsid()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG: even a hung worker ends with its parent
    # Start a shell that kills this group when the pipe closes, which happens when this worker dies in any way.
    # Without it, the worker's children would survive a controller that was killed.
    ends = os.pipe()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.call(["/bin/sh", "-c", "exec 3<&0; (read _ <&3; kill -KILL 0) &"], stdin=ends[0], **quiet)
    os.register_at_fork(
        after_in_child=functools.partial(os.dup2, *ends, inheritable=False)
    )  # a fork closes its write end
    channel.send(os.getpid())
