"""Runs Python source in a child process, and returns what it answers."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# The answer goes through a file, because torch_npu prints its warnings on stdout.
_PREAMBLE = """\
import json as _json, sys as _sys
given = _json.loads(_sys.argv[2])
def answer(value, _path=_sys.argv[1]):
    with open(_path, "w") as file:
        _json.dump([value], file)
"""


def how_it_ended(status: int) -> str:
    """`status` is negative for a signal."""
    if status >= 0:
        return f"exited with status {status}"
    return "was killed by " + next((known.name for known in signal.Signals if known == -status), f"signal {-status}")


def run_python(
    source: str, given: Any, changes: Mapping[str, str | None], *, keep_cwd: bool = False, timeout: float | None = None
) -> tuple[list[Any], subprocess.CompletedProcess[str]]:
    """Returns the value that `source` passed to `answer`, in a list that is empty if there is none, and the process.

    `source` finds `given` under that name. `changes` are environment variables, and None unsets one.
    """
    variables = {name: value for name, value in {**os.environ, **changes}.items() if value is not None}
    with tempfile.TemporaryDirectory(prefix="pytest-npu-") as folder:
        # A file, because TorchScript and Dynamo read source. `-c` would also import from the current folder.
        script, answer = Path(folder, "child.py"), Path(folder, "answer.json")
        script.write_text(_PREAMBLE + source, "utf-8")
        command = [sys.executable, "-X", "faulthandler", str(script), str(answer), json.dumps(given)]
        cwd = None if keep_cwd else folder
        child = subprocess.run(
            command, env=variables, cwd=cwd, input="", capture_output=True, errors="replace", timeout=timeout
        )
        return json.loads(answer.read_text() or "[]") if answer.exists() else [], child
