"""The private names of other packages that the plugin uses. An active run checks them before it starts."""

import inspect
import pkgutil
from importlib.metadata import version

import pytest

TESTED_VERSIONS = {
    "pytest": ">=8.2,<9.3",
    "pytest-xdist": ">=3.7,<3.10",
    "execnet": ">=2.1,<2.2",
    "hypothesis": ">=6.100,<6.178",
}
# Each function must exist. An instance attribute cannot be looked up on its class, so a method must refer to it.
NEEDED: dict[str, dict[str, list[str]]] = {
    "pytest": {
        "_pytest.runner:runtestprotocol": [],
        "_pytest.python:Metafunc.__init__": ["_calls"],
        "_pytest.capture:CaptureManager.__init__": ["_global_capturing"],
        "_pytest.capture:MultiCapture.__init__": ["out", "err"],
        "_pytest.capture:FDCaptureBase.__init__": ["targetfd", "tmpfile"],
        "_pytest.terminal:TerminalReporter.build_summary_stats_line": [],
    },
    "pytest-xdist": {
        "xdist.dsession:DSession.__init__": ["queue", "sched", "terminal", "nodemanager", "_session"],
        "xdist.dsession:DSession.worker_collectionfinish": ["add_node_collection", "schedule"],
        "xdist.dsession:DSession.worker_testreport": [],
        "xdist.dsession:DSession.worker_workerfinished": ["workeroutput"],
        "xdist.dsession:DSession.worker_errordown": [],
        "xdist.dsession:DSession.worker_internal_error": [],
        "xdist.workermanage:parse_tx_spec_config": [],
        "xdist.workermanage:NodeManager.__init__": ["group", "specs"],
        "xdist.workermanage:NodeManager.setup_node": ["pytest_xdist_newgateway"],
        "xdist.remote:WorkerInteractor.pytest_runtest_logreport": ["item_index"],
    },
    "execnet": {"execnet:Group.__init__": ["_gateways", "_gateways_to_join"]},
    "hypothesis": {"hypothesis.internal.conjecture.providers:HypothesisProvider._maybe_draw_constant": []},
}


def require(*packages: str) -> None:
    for package in packages:
        if missing := [name for path, uses in NEEDED[package].items() for name in _missing(path, uses)]:
            raise pytest.UsageError(
                f"{package} {version(package)} has no {', '.join(missing)}, which pytest-npu needs. "
                f"Install a version that works: pip install '{package}{TESTED_VERSIONS[package]}'"
            )


def _missing(path: str, uses: list[str]) -> list[str]:
    try:
        code = inspect.unwrap(pkgutil.resolve_name(path)).__code__
    except (ImportError, AttributeError):
        return [path]
    return [f"{name} in {path}" for name in uses if name not in code.co_names]
