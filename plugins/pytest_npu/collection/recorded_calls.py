"""--npu-calls: checks the files before any worker starts, and makes sure that their suite is collected."""

from collections.abc import Sequence
from pathlib import Path

import pytest

from npu_conformance.errors import OptionError
from npu_conformance.recordings.files import read_calls
from pytest_npu import activation


def select_the_suite(config: pytest.Config, files: Sequence[Path]) -> None:
    """With no path on the command line, only that suite runs. Otherwise it runs beside what the paths select."""
    for file in files:
        read_calls(file)
        if other := next((each for each in files if each.stem == file.stem and each != file), None):
            raise OptionError(f"--npu-calls: test ids hold the name of a file, so rename {file} or {other}")
    suite = (activation.suites_folder() or Path()) / "test_calls.py"
    if config.args_source is not pytest.Config.ArgsSource.ARGS:
        config.args[:] = [str(suite)]
    elif not any(_selects(config, argument.partition("::")[0], suite) for argument in config.args):
        config.args.append(str(suite))


def _selects(config: pytest.Config, argument: str, suite: Path) -> bool:
    if config.getoption("pyargs") and argument in (
        activation.SUITES_PACKAGE,
        f"{activation.SUITES_PACKAGE}.test_calls",
    ):
        return True
    path = (config.invocation_params.dir / argument).resolve()
    return path in (suite, suite.parent) or (path in suite.parents[:3] and suite.parents[1].name == "suites")
