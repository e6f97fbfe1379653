"""Limits what a test has printed before pytest reads it. Each report copies the text, and a worker sends them all."""

import os
from collections.abc import Generator
from typing import BinaryIO

import pytest

from pytest_npu.pytest_internals import capture_files

_KEPT_AT_EACH_END = 2**19


class OutputLimit:
    @pytest.hookimpl(wrapper=True, trylast=True)  # inside the wrapper that captures
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        try:
            return (yield)
        finally:
            for file in capture_files(item.config):
                _cut_the_middle(file)

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup


def _cut_the_middle(file: BinaryIO) -> None:
    if file.closed or (excess := file.seek(0, os.SEEK_END) - 2 * _KEPT_AT_EACH_END) <= 0:
        return
    file.seek(-_KEPT_AT_EACH_END, os.SEEK_END)
    tail = file.read(_KEPT_AT_EACH_END)
    file.seek(0)
    text = file.read(_KEPT_AT_EACH_END) + f"\n[... {excess:,} bytes of output were cut ...]\n".encode() + tail
    file.truncate(file.seek(0))
    file.write(text.decode(errors="ignore").encode())  # a cut may split a character
