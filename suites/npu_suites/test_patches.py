"""Importing torch_npu changes no answer of stock PyTorch for tensors on the CPU, on `meta`, or fake ones.

Starting a process takes seconds, so the first test of a module of probes asks for the answers of all of them.
"""

import functools
from types import ModuleType
from typing import Any

import pytest

from npu_conformance import Target, features, loading, run_fresh
from npu_suites.helpers.levels import standard
from npu_suites.helpers.patches import cuda_programs, eager, replaced, saving, settings, tracing, workers
from npu_suites.helpers.patches.processes import (
    PATCHED,
    STOCK,
    TRANSFERRED,
    Results,
    answer_of,
    probes_in,
    require_same_answer,
    run_probes,
    stock_answer,
)

pytestmark = [pytest.mark.patches, standard]

MODULES = {probe: module for module in (saving, eager, workers, tracing, settings) for probe in probes_in(module)}


@pytest.fixture(autouse=True)
def _only_torch_npu(npu_target: Target) -> None:
    features.require(npu_target, features.PACKAGE)


@functools.cache
def answers(target: Target, imports: str, module: ModuleType, *arguments: Any) -> Results:
    probes = probes_in(module)
    changes_the_process = module in (settings, cuda_programs)
    return run_probes(target, imports, [[each] for each in probes] if changes_the_process else [probes], *arguments)


@pytest.mark.parametrize("probe", MODULES)
def test_same_answer_as_stock_pytorch(npu_target: Target, probe: str) -> None:
    expected = stock_answer(answers(npu_target, STOCK, MODULES[probe]), probe)
    found = answer_of(answers(npu_target, PATCHED, MODULES[probe]), probe, "after `import torch_npu`")
    require_same_answer(found, expected, "after `import torch_npu`")


def test_variables_read_the_same_while_logs_are_on(npu_target: Target) -> None:
    """torch_npu then replaces `os.getenv` and `os.environ.get`, to log what is read."""
    probe = "settings.reading_variables"
    stock, patched = (run_probes(npu_target, imports, [[probe]], TORCH_LOGS="dynamo") for imports in (STOCK, PATCHED))
    require_same_answer(answer_of(patched, probe, "with torch_npu"), stock_answer(stock, probe), "with torch_npu")


@pytest.mark.parametrize("probe", probes_in(cuda_programs))
def test_transfer_to_npu(npu_target: Target, probe: str) -> None:
    """A program for CUDA then does what the same program for the NPU does without it."""
    expected = answer_of(answers(npu_target, PATCHED, cuda_programs, "npu"), probe, "without transfer_to_npu")
    found = answer_of(answers(npu_target, TRANSFERRED, cuda_programs, "cuda"), probe, "with transfer_to_npu")
    require_same_answer(found, expected, "with transfer_to_npu")


@pytest.mark.parametrize("kind", ["meta_tensors", "fake_tensors"])
def test_shapes_of_every_operator(npu_target: Target, kind: str) -> None:
    """torch_npu registers its own rules for shapes, and a rule applies to every device."""
    probe = f"shapes.{kind}"
    stock, patched = (run_probes(npu_target, imports, [[probe]]) for imports in (STOCK, PATCHED))
    require_same_answer(answer_of(patched, probe, "with torch_npu"), stock_answer(stock, probe), "with torch_npu")


# The replacements are found anew in each wheel.


@functools.cache
def missing_parameters(target: Target) -> dict[str, list[str]]:
    """For each name that stock PyTorch has and torch_npu replaces."""
    ask = f"from {replaced.__name__} import keywords_of\nanswer(keywords_of(given))"
    variables = {loading.AUTOLOAD_VARIABLE: "0"}
    ours = run_fresh(target, f"{PATCHED}\n{ask}", environment=variables, imports=False)
    stock = run_fresh(target, f"{STOCK}\n{ask}", list(ours), environment=variables, imports=False)
    return {name: [x for x in stock[name] or () if ours[name] is not None and x not in ours[name]] for name in stock}


@pytest.mark.parametrize("name", [name for name in replaced.KNOWN if not name.rpartition(":")[2].startswith("_")])
def test_a_replacement_takes_the_same_arguments(npu_target: Target, name: str) -> None:
    assert missing_parameters(npu_target).get(name, []) == []


def test_no_replacement_is_unknown(npu_target: Target) -> None:
    """A new one is no failure. The reason for the skip names it, because no probe calls it yet."""
    new = {name: missing for name, missing in missing_parameters(npu_target).items() if name not in replaced.KNOWN}
    assert {name: missing for name, missing in new.items() if missing and ":_" not in name} == {}
    if new:
        pytest.skip(f"no probe calls these replacements: {', '.join(new)}")
