"""Runs probes in a new process, with or without torch_npu, and compares the answers.

A probe is a public function of a module beside this one, and is named `module.function`. The process imports once, and
forks for each group of probes. So each group starts from the state right after the import, and a probe that crashes
loses only its own answer.
"""

import importlib
import inspect
import json
import os
import signal
import tempfile
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from npu_conformance import CheckFailed, Outcome, Target, loading, run_fresh
from npu_suites.helpers.forks import run_in_fork
from npu_suites.helpers.patches.answers import Answer, describe

Results = dict[str, dict[str, Any]]  # for each probe, its "answer", its "error", or the "signal" that ended it

STOCK = "import torch"
PATCHED = "import torch, torch_npu"
TRANSFERRED = "import torch, torch_npu\nfrom torch_npu.contrib import transfer_to_npu"
_LINES_SHOWN = 12


def probes_in(*modules: ModuleType) -> list[str]:
    return [
        f"{module.__name__.rpartition('.')[2]}.{name}"
        for module in modules
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and not name.startswith("_")
    ]


def run_probes(
    target: Target, imports: str, groups: Iterable[Iterable[str]], *arguments: Any, **variables: str | None
) -> Results:
    """Each probe is called with `arguments`, if it takes any."""
    __tracebackhide__ = True
    source = f"{imports}\nfrom {__name__} import run_groups\nanswer(run_groups(*given))"
    # Some samples of op_db follow the order of a set, which must be the same in both processes.
    changes = {loading.AUTOLOAD_VARIABLE: "0", "TORCH_TRANSFER_TO_NPU": None, "PYTHONHASHSEED": "0", **variables}
    given = [list(group) for group in groups], arguments
    return dict(run_fresh(target, source, given, environment=changes, imports=False))


def run_groups(groups: list[list[str]], arguments: list[Any]) -> Results:
    results: Results = {}
    for group in groups:
        while remaining := [name for name in group if name not in results]:
            with tempfile.TemporaryDirectory() as folder:
                status = run_in_fork(_run_each, remaining, arguments, Path(folder))
                results |= {file.stem: json.loads(file.read_text()) for file in Path(folder).glob("*.json")}
            if unfinished := [name for name in remaining if name not in results]:
                ending = {"signal": -status} if status < 0 else {"error": [f"SystemExit: status {status}"]}
                results[unfinished[0]] = ending
    return results


def _run_each(names: list[str], arguments: list[Any], folder: Path) -> None:
    for name in names:
        os.chdir(tempfile.mkdtemp(dir=folder))  # a probe may write files
        (folder / f"{name}.json").write_text(json.dumps(_run(name, arguments)))


def _run(name: str, arguments: list[Any]) -> dict[str, Any]:
    module, function = name.split(".")
    try:
        probe = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        return {"answer": describe(probe(*arguments) if inspect.signature(probe).parameters else probe())}
    except Exception as error:
        summary = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        return {"error": [summary, *traceback.format_exc().splitlines()[-_LINES_SHOWN:]]}


def answer_of(results: Results, name: str, where: str) -> Answer:
    __tracebackhide__ = True
    result = results[name]
    if "signal" in result:
        raise CheckFailed(Outcome.CRASH, f"{where}, {name} ends with {signal.Signals(result['signal']).name}")
    if "error" in result:
        raise CheckFailed(Outcome.FAIL, f"{where}, {name} raises {result['error'][0]}", result["error"][1:])
    return dict(result["answer"])


def stock_answer(results: Results, name: str) -> Answer:
    __tracebackhide__ = True
    error = results[name].get("error", [""])[0]
    if error.startswith(("AttributeError: module 'torch", "ModuleNotFoundError", "ImportError")):
        pytest.skip(f"the probe needs a name that is not installed, with or without torch_npu: {error}")
    return answer_of(results, name, "in stock PyTorch")


def require_same_answer(found: Answer, expected: Answer, what: str) -> None:
    __tracebackhide__ = True
    lines = [
        f"{path} is {found.get(path, 'missing')}, but should be {expected.get(path, 'missing')}"
        for path in {**expected, **found}
        if found.get(path) != expected.get(path)
    ]
    if lines:
        raise CheckFailed(Outcome.FAIL, f"{what}: {lines[0]}", [f"{len(lines)} parts differ", *lines[1:_LINES_SHOWN]])
