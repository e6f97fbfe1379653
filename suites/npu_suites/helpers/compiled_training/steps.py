"""Checks of several calls of compiled code, with eager code between them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pytest

from npu_conformance import Case, Checker
from npu_suites.helpers.compiling import Compile, not_compiled

CheckSteps = Callable[..., None]


@pytest.fixture
def check_steps(npu_checker: Checker, npu_compile: Compile, request: pytest.FixtureRequest) -> CheckSteps:
    """`check_steps(steps, *args)` compares `steps(compile, *args)` with runs in which `compile` does nothing."""

    def check(steps: Callable[..., Any], *args: Any, reference: Callable[..., Any] | None = None) -> None:
        __tracebackhide__ = True
        on_cpu = partial(reference, not_compiled) if reference else None
        case = Case(request.node.originalname, partial(steps, not_compiled), args, reference=on_cpu)
        npu_checker.check_call(case, partial(steps, npu_compile), None)

    return check
