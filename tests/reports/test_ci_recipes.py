"""Runs the shell commands of each recipe, with the real npu-report and a stand-in for pytest on Ascend cards."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from npu_reports.folder import load_run

RECIPES = Path(__file__).parents[2] / "examples" / "ci"
PYTEST = """
import os, pathlib, sys
from report_builders import op, run_of, write_journal

assert os.environ["CANN_IS_SOURCED"]
assert sys.argv[1:7] == "--pyargs npu_suites --npu-target=ascend --npu-backend=ascendc -n auto".split()
options = dict(argument.split("=") for argument in sys.argv[7:])
assert set(options) == {"--npu-shard", "--npu-expect", "--npu-report"}
index, total = map(int, options["--npu-shard"].split("/"))
run = run_of(op(f"op{index}", "pass" if index == 1 else "crash"), shard=(index, total))
write_journal(pathlib.Path(options["--npu-report"], "results.jsonl"), run)
sys.exit(run.failed)
"""


@dataclass
class Recipe:
    shards: list  # the variables of each job
    test: str
    handed_over: str
    merge: str
    junit: str


def gitlab():
    pipeline = yaml.safe_load((RECIPES / "gitlab-ci.yml").read_text())
    test, report = pipeline["conformance"], pipeline["report"]
    assert test["artifacts"]["when"] == report["artifacts"]["when"] == report["when"] == "always"
    total = test["parallel"]
    shards = [{"CI_NODE_INDEX": str(index + 1), "CI_NODE_TOTAL": str(total)} for index in range(total)]
    scripts = ["\n".join(job["script"]) for job in (test, report)]
    return Recipe(
        shards, scripts[0], test["artifacts"]["paths"][0], scripts[1], report["artifacts"]["reports"]["junit"]
    )


def github():
    jobs = yaml.safe_load((RECIPES / "github-actions.yml").read_text())["jobs"]
    test, report = jobs["conformance"], jobs["report"]
    (_, run, hand_over), (_, receive, merge, publish) = test["steps"], report["steps"]
    assert hand_over["if"] == publish["if"] == report["if"] == "always()" and not test["strategy"]["fail-fast"]
    assert receive["with"]["path"] == hand_over["with"]["path"] and receive["with"]["merge-multiple"]
    matrix = test["strategy"]["matrix"]["shard"]
    contexts = [{"${{ matrix.shard }}": str(index), "${{ strategy.job-total }}": str(len(matrix))} for index in matrix]
    shards = [{name: context[value] for name, value in test["env"].items()} for context in contexts]
    return Recipe(shards, run["run"], hand_over["with"]["path"], merge["run"], publish["with"]["path"] + "/junit.xml")


def jenkins():
    text = (RECIPES / "Jenkinsfile").read_text()
    assert text.count("{") == text.count("}")
    indices = re.findall(r"\d+", re.search(r"values (.*)", text)[1])
    assert re.findall(r"unstash 'shard-(\d+)'", text) == indices
    shards = [{"SHARD": index, "SHARDS": re.search(r"SHARDS = '(\d+)'", text)[1]} for index in indices]
    test, merge = re.findall(r"sh '''(.*?)'''", text, re.DOTALL)
    return Recipe(
        shards, test, re.search(r"includes: '(\w+)/\*\*'", text)[1], merge, re.search(r"junit '(.*)'", text)[1]
    )


@pytest.mark.parametrize("read", [gitlab, github, jenkins])
def test_a_recipe_fails_with_a_shard_and_publishes_all_results(read, tmp_path):
    recipe = read()
    (tmp_path / "pytest.py").write_text(PYTEST)
    (tmp_path / "set_env.sh").write_text("export CANN_IS_SOURCED=1")
    commands = 'pytest() { "$PYTHON" pytest.py "$@"; }; npu-report() { "$PYTHON" -m npu_reports "$@"; }\n'
    environment = {**os.environ, "PYTHON": sys.executable, "CANN_ENV": str(tmp_path / "set_env.sh")}
    environment["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), *filter(None, sys.path)])

    def job(script, variables):
        return subprocess.run(["bash", "-ec", commands + script], cwd=tmp_path, env=environment | variables).returncode

    assert [job(recipe.test, variables) for variables in recipe.shards] == [0, 1]
    assert len(list((tmp_path / recipe.handed_over).glob("*/results.jsonl"))) == 2
    assert job(recipe.merge, {}) == 0
    assert [result.outcome for result in load_run(tmp_path / recipe.junit).results.values()] == ["pass", "crash"]


def test_the_recipes_use_options_that_exist():
    command = [sys.executable, "-m", "pytest", "--help"]
    known = subprocess.run(command, cwd=RECIPES.parents[1], capture_output=True, text=True, check=True).stdout
    used = {option for path in RECIPES.iterdir() for option in re.findall(r"--npu-[\w-]+", path.read_text())}
    assert used and used <= set(re.findall(r"--npu-[\w-]+", known))
