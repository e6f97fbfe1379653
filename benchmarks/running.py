"""What the benchmarks that go through pytest share. As a pytest plugin, it narrows a run to a seeded sample."""

import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

from npu_reports.journal import read_journal


def usual_environment(**variables):
    """It finds the plugins of this folder. With bytecode, pytest rewrites assertions once and not in every process."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": path, **variables}


def timed(command, folder, **variables):
    started, environment = time.perf_counter(), usual_environment(**variables)
    finished = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stdout + finished.stderr)
    return time.perf_counter() - started


def on_simulator(folder, *arguments, **variables):
    return on_target("sim", folder, *arguments, **variables)


def on_target(target, folder, *arguments, **variables):
    """The seconds that a green run took, and its results."""
    seconds = timed([sys.executable, "-m", "pytest", f"--npu-target={target}", "-q", *arguments], folder, **variables)
    return seconds, list(read_journal(Path(folder, "npu-report/results.jsonl")).results.values())


def cold_caches(folder):
    """Inductor keeps its precompiled header in the temporary folder."""
    Path(folder).mkdir(parents=True)
    return {"TORCHINDUCTOR_CACHE_DIR": str(folder), "TMPDIR": str(folder)}


def pytest_addoption(parser):
    parser.addoption("--operators", type=int, help="how many to keep")
    parser.addoption("--tests", help="keep the test functions whose names match this pattern")
    parser.addoption("--compile-each-sample", action="store_true", help="let no two samples share a compile")


def pytest_collection_finish(session):
    if session.config.option.compile_each_sample:
        from npu_conformance.check.checker import Checker

        check = Checker.check_columns
        Checker.check_columns = lambda self, columns: check(self, [[case] for column in columns for case in column])


def pytest_collection_modifyitems(config, items):
    def operator(item):
        return item.callspec.params["op"].name

    wanted = re.compile(config.option.tests)
    runnable = [item for item in items if wanted.fullmatch(item.originalname) and not item.get_closest_marker("skip")]
    names = sorted(set(map(operator, runnable)))
    chosen = set(random.Random(str(config.option.npu_seed)).sample(names, config.option.operators))
    items[:] = [item for item in runnable if operator(item) in chosen]
