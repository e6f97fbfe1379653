import pytest

from npu_reports.cli import main


@pytest.fixture
def npu_report(capsys):
    """Runs the command, and gives its exit status and all that it printed."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run
