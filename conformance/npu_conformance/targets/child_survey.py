"""Surveys a machine from a child process, so that the caller loads no torch and survives a broken driver."""

import subprocess
from collections.abc import Callable, Mapping, Sequence

from npu_conformance.targets.base import Survey, Target
from npu_conformance.utils.child_process import run_python

_SECONDS = 300
_PROBE = """
from npu_conformance.targets import make_target
target = make_target(*given)
target.activate()
from npu_conformance.targets.health import probe
answer(probe(target, target.devices()[:1]).get(0))
"""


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
    return Survey(problems=[f"The process that looks for cards {_how_it_ended(child)}"])


def probe_in_child(target: Target, simulator: Mapping[str, object], card: int) -> str | None:
    """Why the card does not compute. Each card needs a process of its own, since one failure poisons a process."""
    variables = target.process_environment([card], None)
    try:
        answer, child = run_python(_PROBE, [target.name, simulator], variables, keep_cwd=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return f"it gave no result within {_SECONDS} seconds"
    return answer[0] if answer else f"its process {_how_it_ended(child)}"


def _how_it_ended(child: subprocess.CompletedProcess[str]) -> str:
    last_lines = "\n".join([line for line in child.stderr.splitlines() if not line.startswith("frame #")][-15:])
    return f"ended with status {child.returncode}:\n{last_lines}"
