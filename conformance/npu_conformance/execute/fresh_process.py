"""Runs code on the device in a new process, for what happens only once: imports, start-up, a cold cache."""

import textwrap
from collections.abc import Callable, Mapping
from typing import Any

from npu_conformance.errors import CheckFailed
from npu_conformance.targets import Target
from npu_conformance.utils.child_process import run_python
from npu_reports.outcomes import Outcome

Environment = Mapping[str, str | None] | None
_LINES_SHOWN = 40


def run_fresh(
    target: Target, source: str, given: Any = None, *, environment: Environment = None, imports: bool = True
) -> Any:
    """Run `source` on this process's cards, and return what it passes to `answer`.

    It finds `given` under that name. Both values are JSON. torch and the device are imported first, unless `imports`
    is False. A variable given as None is unset.
    """
    __tracebackhide__ = True
    preamble = target.import_source if imports else ""
    answer, child = run_python(f"{preamble}\n{textwrap.dedent(source)}", given, environment or {})
    if child.returncode == 0 and answer:
        return answer[0]
    lines = child.stderr.strip().splitlines()[-_LINES_SHOWN:]
    if child.returncode < 0:
        raise CheckFailed(Outcome.CRASH, f"a fresh process was killed by signal {-child.returncode}", lines)
    cause = next((line for line in reversed(lines) if "Error" in line.partition(":")[0]), "it gave no answer")
    raise CheckFailed(Outcome.FAIL, f"a fresh process exited with status {child.returncode}: {cause}", lines)


def call_fresh(target: Target, function: Callable[..., Any], *arguments: Any, environment: Environment = None) -> Any:
    """Call a module-level function in a new process, after importing the device. All values are JSON."""
    __tracebackhide__ = True
    source = f"from {function.__module__} import {function.__name__} as function\nanswer(function(*given))"
    return run_fresh(target, source, arguments, environment=environment)
