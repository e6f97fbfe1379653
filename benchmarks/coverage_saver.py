"""A pytest plugin for `wheel_coverage.py`. A worker may be killed, so it saves its coverage after each test."""

import coverage


def pytest_runtest_teardown():
    if measuring := coverage.Coverage.current():
        measuring.save()
