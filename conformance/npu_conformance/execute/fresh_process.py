"""Runs Python source in a new process, for what can be seen only once: imports, start-up, a cold cache."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from npu_conformance.errors import CheckFailed
from npu_conformance.targets import Target
from npu_reports.outcomes import Outcome

_LINES_SHOWN = 40
# The answer goes through a file, because torch_npu prints its warnings on stdout.
_PREAMBLE = """\
import json as _json, sys as _sys
given = _json.loads(_sys.argv[2])
def answer(value, _path=_sys.argv[1]):
    with open(_path, "w") as file:
        _json.dump(value, file)
"""


def run_fresh(
    target: Target,
    source: str,
    given: Any = None,
    *,
    environment: Mapping[str, str | None] | None = None,
    imports: bool = True,
) -> Any:
    """Run `source` on this process's cards, and return what it passes to `answer`.

    It finds `given` under that name. Both values are JSON. torch and the device are imported first, unless `imports`
    is False. A variable given as None is unset.
    """
    __tracebackhide__ = True
    variables = {name: value for name, value in {**os.environ, **(environment or {})}.items() if value is not None}
    with tempfile.TemporaryDirectory(prefix="pytest-npu-") as folder:
        # A file, because TorchScript and Dynamo read a function's source.
        script, answer = Path(folder, "fresh.py"), Path(folder, "answer.json")
        script.write_text("\n".join([_PREAMBLE, target.import_source * imports, textwrap.dedent(source)]), "utf-8")
        command = [sys.executable, "-X", "faulthandler", str(script), str(answer), json.dumps(given)]
        child = subprocess.run(
            command, env=variables, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
        if child.returncode == 0 and answer.exists():
            return json.loads(answer.read_text())
    lines = child.stderr.strip().splitlines()[-_LINES_SHOWN:]
    if child.returncode < 0:
        raise CheckFailed(Outcome.CRASH, f"a fresh process was killed by signal {-child.returncode}", lines)
    cause = next((line for line in reversed(lines) if "Error" in line.partition(":")[0]), "it gave no answer")
    raise CheckFailed(Outcome.FAIL, f"a fresh process exited with status {child.returncode}: {cause}", lines)


def call_fresh(
    target: Target, function: Callable[..., Any], *arguments: Any, environment: Mapping[str, str | None] | None = None
) -> Any:
    """Import the device, then the function's module, and return what the function returns. All values are JSON."""
    __tracebackhide__ = True
    source = f"from {function.__module__} import {function.__name__} as function\nanswer(function(*given))"
    return run_fresh(target, source, arguments, environment=environment)
