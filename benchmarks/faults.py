"""Which level catches each fault of the simulator's catalogue: python benchmarks/faults.py [FAULT...] [options]

A whole level for each fault would take days, so a fault meets only the tests of its operator or subject. A level
catches at least what is printed. Each test that caught a fault must then pass without it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from running import usual_environment

from npu_reports.journal import read_journal
from npu_sim.faults import CATALOGUE, Site

# Where the ATen operator has another name in op_db.
OPERATORS = {"tanh_backward": "tanh", "_softmax": "softmax", "_to_copy": "bfloat16"}
OPERATORS |= {"softplus": "nn.functional.softplus", "native_layer_norm_backward": "nn.functional.layer_norm"}
SUBJECTS = {
    "copy-into-neg copy-from-conj copy-from-zeros": ["device_copies::*lazy*", "device_copies::*zeros*"],
    "copy-offset copy-switches-card": ["device_copies::test_copy", "device_copies::*between_cards"],
    "cast-truncates": ["device_copies::test_cast"],
    "to-aliases to-loses-strides": ["device_copies::test_to_*", "device_copies::test_move"],
    "index-complex": ["device_copies::test_indexing"],
    "load-legacy-on-host": ["serialization::test_copy"],
    "load-requires-grad": ["serialization::test_load[*parameter]"],
    "load-unshares": ["serialization::test_load[*shared]"],
    "load-int32": ["large_indices::*past_int32"],
    "save-keeps-memory": ["serialization::test_memory*"],
    "mem-info-needs-index peak-not-reset oom-untyped double-free": ["device_memory::*"],
    "seed-ignored rng-state-rewinds stream-stays": ["device_state::*"],
    "lent-weights": ["modules_training::test_lent_weights*"],
    "script-does-nothing factory-ignores-card": ["jit::*"],
    "launch-limit launch-limit-backward": ["large_pooling::*"],
    "stale-scalar": ["compile::test_changing_scalar"],
    "dynamic-launch recompiles": ["compile::test_dynamic_shapes*", "compile::test_sizes*"],
    "dropped-mutation": ["compile::test_mutation"],
    "fallback-strides": ["compile::test_pattern[*fallback*]"],
    "stale-replay": ["graphs::test_new_inputs*"],
    "gelu-formula": ["compile_switches::test_gelu*"],
    "cached-constants": ["compile_cache::*same_process"],
    "long-list": ["ops_foreach::test_eager[_foreach_add-*]"],
    "missed-overflow": ["ops_optimizers::test_grad_scaler*"],
    "repeated-index masked-row": ["ops_model_inputs::*[index_add-*]", "ops_model_inputs::*masked_rows-*]"],
    "random-long-row random-repeats random-tail random-scale random-zero-tile": ["ops_random::test_eager[*-float32]"],
    "compile-error no-kernels crash-compiled": ["ops::[tanh- and ascendc"],
    "dead-card crash hang hang-gil leak poison poison-silent": ["ops::[tanh-"],
}
# These harm or outlast a process, or need a new one, so each gets a run of its own. Their subject is given to -k.
ALONE = "crash hang hang-gil leak poison poison-silent crash-compiled compile-error no-kernels dead-card double-free"
ALONE += "".join(f" {name}" for name, fault in CATALOGUE.items() if fault.site is Site.COLLECTIVE)
NOT_A_DEFECT = ("cpu-fallback",)  # reported as a note on a passing test


def tests_of(fault):
    for names, patterns in SUBJECTS.items():
        if fault in names.split():
            return patterns
    operator, site = CATALOGUE[fault].default_operator, CATALOGUE[fault].site
    if site is Site.COLLECTIVE:
        return ["distributed_groups::barrier" if operator == "barrier" else f"distributed::2cards-{operator}"]
    return [f"ops::test_{'compiled' if site is Site.KERNEL else 'eager'}*[{OPERATORS.get(operator, operator)}-*]"]


def pytest(folder, level, *arguments, **variables):
    command = [sys.executable, "-m", "pytest", "--npu-target=sim", "--npu-backend=ascendc", f"--npu-level={level}"]
    command += ["--npu-max-reruns=0", *arguments]
    output = subprocess.run(command, cwd=folder, env=usual_environment(**variables), capture_output=True, text=True)
    if output.returncode not in (0, 1, 5):
        sys.exit(output.stdout + output.stderr)
    return read_journal(Path(folder, "npu-report/results.jsonl"))


def selectors(tests):
    return ["--pyargs", *(test.replace("/", ".", 1).replace(".py", "", 1) for test in tests)]


def together(faults, level, options):
    """Fault -> the test that caught it, and its outcome."""
    plan = {fault: tests_of(fault) for fault in faults}
    files = sorted({f"npu_suites.test_{each.partition(':')[0]}" for patterns in plan.values() for each in patterns})
    with tempfile.TemporaryDirectory() as folder:
        variables = {"FAULT_PLAN": json.dumps(plan), "FAULTS_CAUGHT": folder}
        run = pytest(folder, level, "-p", "fault_plugin", *options, "--pyargs", *files, **variables)
    caught = {}
    for result in run.results.values():
        test, planted, fault = result.id.removesuffix("]").rpartition("under ")
        if planted and result.outcome.fails_run:
            caught[fault] = (test[:-1] + "]" * test.endswith("-"), result.outcome.value)
    return caught


def alone(fault, level):
    file, _, name = tests_of(fault)[0].partition("::")
    options = ["-k", name] if name != "*" else []
    options += ["--npu-timeout=10"] * fault.startswith(("hang", "hung"))
    with tempfile.TemporaryDirectory() as folder:
        planted = f"--npu-sim-fault={fault}{':0' * (CATALOGUE[fault].site is Site.CARD)}"
        run = pytest(folder, level, planted, "-x", *options, "--pyargs", f"npu_suites.test_{file}")
    failed = [each for each in run.results.values() if each.outcome.fails_run and each.outcome.value != "not-run"]
    if any("retired" in problem for problem in run.problems):
        return {fault: ("", "card retired")}
    return {fault: (failed[0].id, failed[0].outcome.value)} if failed else {}


def require_healthy(tests, options):
    with tempfile.TemporaryDirectory() as folder:
        run = pytest(folder, "standard", *options, *selectors(sorted(tests)))
    if failing := [test for test in tests if run.results[test].outcome.value != "pass"]:
        sys.exit(f"These do not pass without a fault, so they prove nothing: {failing}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", metavar="FAULT", default=[f for f in CATALOGUE if f not in NOT_A_DEFECT])
    parser.add_argument("--pack", type=int, help="passed on as --npu-pack")
    parser.add_argument("--level", choices=("smoke", "standard"), help="try only this one")
    given = parser.parse_args()
    if unknown := set(given.faults) - set(CATALOGUE):
        parser.error(f"unknown faults: {', '.join(sorted(unknown))}")
    options = [f"--npu-pack={given.pack}"] if given.pack else []
    found = {}
    for level in [given.level] if given.level else ("smoke", "standard"):
        left = [fault for fault in given.faults if fault not in found]
        sharing = [fault for fault in left if fault not in ALONE.split()]
        caught = together(sharing, level, options) if sharing else {}
        for fault in set(left) - set(sharing):
            caught |= alone(fault, level)
        found |= {fault: (level, *catch) for fault, catch in caught.items()}
    for fault in given.faults:
        level, test, outcome = found.get(fault, ("MISSED", "", ""))
        print(f"{fault:24}{level:10}{outcome:16}{test.removeprefix('npu_suites/')}")
    smoke = sum(level == "smoke" for level, _, _ in found.values())
    print(
        f"of {len(given.faults)} faults, the smoke level catches {smoke} and the standard level {len(found)}",
        flush=True,
    )
    if tests := {test for _, test, _ in found.values() if test.startswith("npu_suites")}:
        require_healthy(tests, options)


if __name__ == "__main__":
    main()
