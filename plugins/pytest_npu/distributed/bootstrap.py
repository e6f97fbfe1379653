"""The first code that a new worker runs, before pytest, any conftest or torch. It is sent there as source."""


def bind(channel):  # type: ignore[no-untyped-def]  # execnet refuses a function that names anything outside itself
    import ctypes
    import os
    import signal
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
    channel.send(os.getpid())
