"""Runs pytest with the plugin as a user would: in a process and a folder of its own."""

import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

from npu_reports.journal import read_journal

_NOT_INHERITED = ("CI", "ASCEND_RT_VISIBLE_DEVICES", "NPU_SIM_MACHINE", "TORCHINDUCTOR_CACHE_DIR", "COLUMNS")


@dataclass
class Finished:
    status: int
    output: str
    report: Path

    @cached_property
    def run(self):
        assert (self.report / "results.jsonl").exists(), self.output
        return read_journal(self.report / "results.jsonl")

    @cached_property
    def results(self):
        """By the part of the id after the file."""
        return {test.partition("::")[2] or test: result for test, result in self.run.results.items()}

    @property
    def outcomes(self):
        return {name: result.outcome.value for name, result in self.results.items()}

    @cached_property
    def junit(self):
        if schema := os.environ.get("JUNIT_XSD"):
            import xmlschema

            xmlschema.validate(self.report / "junit.xml", schema)
        return ElementTree.parse(self.report / "junit.xml").getroot()

    @property
    def last_line(self):
        return self.output.strip().splitlines()[-1]


class Lab:
    def __init__(self, path):
        self.path = path
        (path / "pytest.ini").write_text("[pytest]\n")

    def write(self, source, name="test_it.py"):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(textwrap.dedent(source), encoding="utf-8")

    def environment(self, **variables):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in _NOT_INHERITED and not name.startswith(("PYTEST_XDIST", "PYTEST_CURRENT", "PYTEST_ADDOPTS"))
        }
        return {**inherited, "COLUMNS": "200", **variables}

    def start(self, *arguments, env=None, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "pytest", *map(str, arguments)],
            cwd=self.path,
            env=self.environment(**(env or {})),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            **options,
        )

    def finish(self, process, report="npu-report"):
        try:
            output, _ = process.communicate(timeout=900)
        finally:
            process.kill()
        print(output)  # shown if the test fails
        return Finished(process.returncode, output, self.path / report)

    def pytest(self, *arguments, env=None, report="npu-report"):
        return self.finish(self.start(*arguments, env=env), report)


def wait_until(condition, what):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
