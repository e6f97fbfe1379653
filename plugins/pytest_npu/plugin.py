"""The entry point. Every pytest run loads this module, so it declares names and imports the rest only on demand."""

import os
from collections.abc import Generator

import pytest

from pytest_npu import activation, options
from pytest_npu.fixtures import (  # noqa: F401
    npu_backend,
    npu_checker,
    npu_compare,
    npu_compare_calls,
    npu_compare_variants,
    npu_compile,
    npu_device,
    npu_devices,
    npu_dtype,
    npu_grad_mode,
    npu_listed,
    npu_ranks,
    npu_seed,
    npu_target,
)

_MARKERS = (
    "npu_dtypes(*dtypes): the dtypes that `npu_dtype` takes in this test",
    "npu_backends(*names): run only on those of the run's backends that are named",
    "npu_cards(count): the test needs this many cards, which `npu_devices` and `npu_ranks` use",
    "npu_level(level): select the test from this level on: smoke, standard or full",
    "npu_deselect: leave the test out of the run, where an empty list of parameters would show it as skipped",
    "npu_needs(*names): these tests of the same file run whenever this one is selected, if they were collected",
    "npu_fresh_process: run the test in a worker of its own",
    "npu_timeout(seconds): this test's limit, in place of --npu-timeout",
    "npu_weight(factor): under --npu-budget, the test is worth this many times the usual",
    "npu_operator(name): the operator under which reports list the test",
    "large_tensor(size, device=None, host=None): wait for this much free memory, or skip",
    "unverified: the test's body has never been executed, which reports show beside its failure",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)  # before capturing starts
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    if any(options.flag(early_config, name) for name in ("upstream", "default-device")):
        from pytest_npu.upstream import pytorch_config

        pytorch_config.set_aside(early_config)
    if options.is_set(early_config, "target"):
        from pytest_npu.early_imports import prepare_imports

        prepare_imports(early_config)
    early_config.stash[activation.FIRST_ENVIRONMENT] = dict(os.environ)
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    # A wrapper, to come before xdist turns -n into workers.
    for marker in (*_MARKERS, *(f"{suite}: the shipped {suite} suite" for suite in activation.SUITES)):
        config.addinivalue_line("markers", marker)
    if activation.is_active(config):
        from pytest_npu import bootstrap

        bootstrap.start_active_run(config)
    return (yield)


@pytest.hookimpl(specname="pytest_cmdline_main", tryfirst=True)
def pytest_cmdline_main_doctor(config: pytest.Config) -> int | None:
    if not options.flag(config, "doctor"):
        return None
    from pytest_npu import doctor

    return doctor.report(config)


@pytest.hookimpl(trylast=True)  # after the test's own parameters, so that ids end in dtype and backend
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "npu_dtype" in metafunc.fixturenames or "npu_backend" in metafunc.fixturenames:
        from pytest_npu.collection import parametrize

        parametrize.parametrize(metafunc)


def pytest_collection_finish(session: pytest.Session) -> None:
    if not activation.is_active(session.config) and any(map(activation.uses_device, session.items)):
        from pytest_npu import bootstrap

        bootstrap.start_inactive_run(session.config)
