"""Surveys a machine from a child process, so that the caller loads no torch and survives a broken driver."""

import subprocess
from collections.abc import Callable, Mapping, Sequence

from npu_conformance.targets.base import Survey
from npu_conformance.utils.child_process import run_python

_SECONDS = 300


def survey_in_child(
    look: Callable[[bool, list[int]], Survey],
    thorough: bool,
    only: Sequence[int] = (),
    variables: Mapping[str, str] | None = None,
) -> Survey:
    """Call the module-level function `look(thorough, only)` in a new process, with these further variables."""
    source = f"from {look.__module__} import {look.__name__} as look\nanswer(vars(look(*given)))"
    try:
        answer, child = run_python(source, [thorough, list(only)], variables or {}, keep_cwd=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return Survey(problems=[f"The driver did not list its cards within {_SECONDS} seconds."])
    if answer:
        return Survey(**answer[0])
    last_lines = "\n".join([line for line in child.stderr.splitlines() if not line.startswith("frame #")][-15:])
    return Survey(problems=[f"The process that looks for cards ended with status {child.returncode}:\n{last_lines}"])
