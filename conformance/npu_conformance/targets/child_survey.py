"""Surveys a machine from a child process, so that the caller loads no torch and survives a broken driver."""

from __future__ import annotations

import dataclasses
import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from npu_conformance.targets.base import Survey

_SECONDS = 300


def survey_in_child(
    look: Callable[[bool, list[int]], Survey],
    thorough: bool,
    only: Sequence[int] = (),
    variables: Mapping[str, str] | None = None,
) -> Survey:
    """Call the module-level function `look(thorough, only)` in a new process, with these further variables."""
    with tempfile.TemporaryDirectory(prefix="pytest-npu-") as folder:
        # A file, because torch_npu prints its warnings on stdout.
        answer = Path(folder, "survey.json")
        question = json.dumps([thorough, list(only)])
        # Not `-m`, which puts the current folder first on the path. That folder may hold another torch_npu.
        script = Path(folder, "survey.py")
        script.write_text(f"import runpy; runpy.run_module({__name__!r}, run_name='__main__')")
        command = [sys.executable, str(script), look.__module__, look.__name__, question, str(answer)]
        try:
            child = subprocess.run(
                command,
                env={**os.environ, **(variables or {})},
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return Survey(problems=[f"Asking the driver for its cards got no answer in {_SECONDS} seconds."])
        if answer.exists():
            return Survey(**json.loads(answer.read_text()))
    last_lines = "\n".join([line for line in child.stderr.splitlines() if not line.startswith("frame #")][-15:])
    return Survey(problems=[f"The process that looks for cards ended with status {child.returncode}:\n{last_lines}"])


if __name__ == "__main__":
    _module, _function, _question, _answer = sys.argv[1:]
    _survey = getattr(importlib.import_module(_module), _function)(*json.loads(_question))
    Path(_answer).write_text(json.dumps(dataclasses.asdict(_survey)))
