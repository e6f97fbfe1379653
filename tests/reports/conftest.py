import os

import pytest
from headless_chromium import browser_tab, find_chromium

from npu_reports.cli import main


@pytest.fixture(scope="module")
def tab():
    if find_chromium() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH, and CHROMIUM is not set")
    with browser_tab() as tab:
        yield tab


@pytest.fixture
def npu_report(capsys):
    """Runs the command, and gives its exit status and all that it printed."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run
