"""Which wrong results the oracle would pass: python benchmarks/spoiled_results.py [--keep DIR] [PYTEST_ARGUMENT...]

Takes every operator, fusion pattern and module of the standard level, in each float dtype and one integer dtype. It
spoils the CPU's result of one sample in five ways: the outputs together, and then each gradient alone. Only values
are judged, so a spoiled view is not caught merely because it became a copy.
"""

import argparse
import dataclasses
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

from npu_conformance.dtypes import FLOATS
from npu_conformance.execute.inputs import CPU, Placement
from npu_conformance.execute.outputs import each_call, named_outputs, run_cases
from npu_conformance.operators import all_modules, all_operators
from npu_conformance.oracle.judge import Oracle
from npu_conformance.oracle.probes import as_array, root_mean_square
from npu_conformance.oracle.reference import CpuReference, same_values
from npu_conformance.oracle.tolerance import Tolerance
from npu_conformance.utils.trees import map_leaves
from npu_reports.journal import read_journal
from npu_suites.helpers.compile_patterns import PATTERNS
from npu_suites.helpers.ops_matrix import Samples

SMALL_SCALE = {torch.float16: 1.01, torch.bfloat16: 1.05}  # 1.001 in wider dtypes
MAX_GRADIENTS = 4
pytestmark = pytest.mark.filterwarnings("ignore")


def negated(values):
    return ~values if values.dtype == torch.bool else -values


def scaled(values):
    return values * SMALL_SCALE.get(values.dtype, 1.001) if is_inexact(values) else values


def one_element(values):
    """Moves an element by the usual size of the values."""
    flat, index = values.flatten().clone(), int(torch.randint(values.numel(), ()))
    if values.dtype == torch.bool:
        flat[index] = ~flat[index]
    elif is_inexact(values):
        size = max(root_mean_square(as_array(values)), abs(flat[index].item())) or 1
        flat[index] = flat[index] + size if flat[index].isfinite() else 1
    else:
        flat[index] += 1
    return flat.view(values.shape)


def shifted_row(values):
    rows = values.reshape(-1, values.shape[-1] if values.dim() else 1).clone()
    index = int(torch.randint(len(rows), ()))
    rows[index] = rows[index].roll(1)
    return rows.view(values.shape)


SPOILS = {
    "zeros": torch.zeros_like,
    "negation": negated,
    "small scale": scaled,
    "one element": one_element,
    "shifted row": shifted_row,
}
GROSS = ("zeros", "negation")
NO_VALUE = "no right value exists: the result is random or uninitialised"
ALSO_RIGHT = "it is another right answer"
IS_ZERO = "the right value is zero, up to rounding"


def is_inexact(values):
    return values.is_floating_point() or values.is_complex()


def spoiled_outputs(case, spoil):
    """The outputs of a run that spoils what the function returns, or None if that changes no value."""
    changed = []

    def spoil_leaf(leaf):
        if isinstance(leaf, (bool, int, float)):
            return spoil_leaf(torch.tensor(leaf)).item() if leaf == leaf else leaf
        if not isinstance(leaf, torch.Tensor) or not leaf.numel() or (changed and spoil in (one_element, shifted_row)):
            return leaf
        right = leaf.detach().to_dense().resolve_conj().resolve_neg()
        bits = right.view(torch.int64) if right.dtype == torch.uint64 else right  # uint64 has few operators
        if same_values(wrong := spoil(bits).view(right.dtype), right):
            return leaf
        changed.append(leaf)
        return wrong

    def function(*args, **kwargs):
        return map_leaves(spoil_leaf, case.function(*args, **kwargs))

    [outputs] = run_cases([case], Placement(CPU), each_call(function))
    return outputs if changed else None


def spoiled_gradients(right, spoil):
    keys = [key for key, values in right.values.items() if key.is_gradient and values.numel()]
    for key in keys[:: max(len(keys) // MAX_GRADIENTS, 1)]:
        if not same_values(wrong := spoil(right.values[key]), right.values[key]):
            yield dataclasses.replace(right, values={**right.values, key: wrong})


def verdict(oracle, outputs):
    comparison = oracle.judge(outputs)
    if outputs.compare_error or any(each.key for each in comparison.mismatches):
        return "fails"
    return "inconclusive" if comparison.inconclusive else why_it_passes(oracle.cpu_ref, outputs)


def why_it_passes(cpu_ref, outputs):
    right = cpu_ref.result.values
    if cpu_ref.random or all(key.is_input for key in right):
        return NO_VALUE
    changed = [key for key in right if not same_values(right[key], outputs.values[key])]
    if not changed:
        return ALSO_RIGHT
    return min(why_a_tensor_passes(cpu_ref, key, as_array(outputs.values[key])) for key in changed)


def why_a_tensor_passes(cpu_ref, key, wrong):
    if not (dtype := cpu_ref.working_dtype(key)):
        return "UNEXPLAINED"
    (own, reference), probes = map(as_array, cpu_ref.expected(key)), cpu_ref.probes
    eps, size, change = torch.finfo(dtype).eps, root_mean_square(reference), np.nan_to_num(np.abs(wrong - own))
    terms = max(root_mean_square(probes.sensitivity[key]), probes.usual_magnitude[key])
    if size < torch.finfo(dtype).tiny or size <= 4 * eps * terms:
        return IS_ZERO
    if (change <= 4 * eps * np.maximum(np.abs(np.nan_to_num(reference)), torch.finfo(dtype).tiny)).all():
        return "the change is at most 4 ULP"
    if change.max() <= 8 * probes.cpu_noise[key].elements.max():
        return "the change is at most 8 times the CPU's own error"
    if change.max() <= 8 * eps * probes.sensitivity[key].max():
        return "a change of 8 ULP in the inputs does as much"
    if change.max() <= 2 * torch.finfo(torch.float32).eps * probes.inner_rounding[key].max():
        return "rounding at each step of PyTorch's decomposition does as much"
    rules = Tolerance(cpu_ref, "default", frozenset()).rules(key, wrong)
    other_side = next(rule for rule in rules if not rule.problem(wrong)).other_side
    if other_side is not None and np.isfinite(other_side[change > 0]).all():
        return "the element is near a jump, and the change is no larger than the jump"
    return "UNEXPLAINED"


def typical(cases):
    """The largest of the first samples that is not random. The very first is often 0-d."""

    def elements(case):
        return sum(leaf.numel() for _, leaf in named_outputs(case.args) if isinstance(leaf, torch.Tensor))

    for case in [*sorted(cases[:8], key=elements, reverse=True), *cases[8:]] or pytest.skip("no sample"):
        if not (cpu_ref := CpuReference(case, "cpu")).random:
            break
    return cpu_ref


def subjects():
    for op in all_operators():
        for gradients in () if op.why_unchecked(False) else (False, True):
            taken = op.dtypes(gradients=gradients)
            others = [name for name in ("int64", "int32", "bool", "complex64") if name in taken and not gradients]
            for dtype in [name for name in FLOATS if name in taken] + others[:1]:
                samples = Samples("standard", op, getattr(torch, dtype))
                yield op.name, dtype, gradients, samples.eager_gradients if gradients else samples.eager
    for dtype in FLOATS:
        for gradients in (False, True):
            how = getattr(torch, dtype), gradients
            for name, pattern in PATTERNS.items():
                yield f"pattern.{name}", dtype, gradients, lambda each=pattern, how=how: [each.case(*how)]
            for kind in (kind for kind in all_modules() if dtype in kind.dtypes()):
                yield f"module.{kind.name}", dtype, gradients, lambda each=kind, how=how: each.cases(how[0], 4, how[1])


def pytest_generate_tests(metafunc):
    parameters = [
        pytest.param(cases, gradients, id=f"{name}-{dtype}{'-gradients' if gradients else ''}")
        for name, dtype, gradients, cases in subjects()
    ]
    metafunc.parametrize(("cases", "gradients"), parameters)


def test_spoiled(cases, gradients, npu_seed, npu_device, record_property):
    oracle = Oracle(typical(cases()), CPU, "default", frozenset())
    case, verdicts = oracle.cpu_ref.case, []
    for name, spoil in SPOILS.items():
        results = spoiled_gradients(oracle.cpu_ref.result, spoil) if gradients else [spoiled_outputs(case, spoil)]
        with np.errstate(all="ignore"):
            verdicts += [(name, verdict(oracle, outputs)) for outputs in results if outputs]
    record_property("verdicts", json.dumps(verdicts))


def summarise(run):
    counts, passed = defaultdict(Counter), defaultdict(list)
    for result in run.results.values():
        for spoil, said in json.loads(result.properties.get("verdicts", "[]")):
            counts[spoil][said] += 1
            if said != "fails":
                passed[said, spoil].append(result.id.partition("[")[2][:-1])
    for spoil, count in {**counts, "all": sum(counts.values(), Counter())}.items():
        print(f"{spoil:12} {count['fails']:6} of {count.total():6} fail ({count['fails'] / count.total():.2%})")
    every = sum(counts.values(), Counter())
    wrong = every.total() - every[NO_VALUE] - every[ALSO_RIGHT]
    print(f"Of the {wrong} that are wrong results, {every['fails'] / wrong:.2%} fail")
    for (why, spoil), names in sorted(passed.items()):
        print(f"{len(names):5} {spoil}: {why}: {', '.join(sorted(set(names))[:6])}")
    gross = {why for why, spoil in passed if spoil in GROSS} - {NO_VALUE, ALSO_RIGHT, IS_ZERO}
    return run.failed or bool(gross) or any(why == "UNEXPLAINED" for why, _ in passed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the report")
    given, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        report = given.keep or Path(folder)
        options = [
            "--npu-target=cpu",
            "--npu-backend=none",
            "--npu-max-reruns=0",
            f"--npu-report={report}",
            "-n",
            "auto",
        ]
        subprocess.run([sys.executable, "-m", "pytest", __file__, "-q", *options, *others], check=False)
        sys.exit(summarise(read_journal(report / "results.jsonl")))
