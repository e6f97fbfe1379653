"""A fork starts from the state right after an import, without the seconds that the import takes."""

import os
import sys
from collections.abc import Callable
from typing import Any


def run_in_fork(function: Callable[..., None], *arguments: Any) -> int:
    """The exit status, negative for a signal. It is also 0 after an exception, so results must go through a file.

    multiprocessing would change the state that the tests examine.
    """
    sys.stdout.flush()
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        function(*arguments)
    finally:
        os._exit(0)
