"""One test per dtype and backend."""

import pytest

from npu_conformance.dtypes import FLOATS, dtype_name
from npu_conformance.errors import unknown_choice
from npu_reports.names import backend_name
from pytest_npu.collection import markers
from pytest_npu.pytest_internals import is_parametrized
from pytest_npu.settings import npu_settings


def parametrize(metafunc: pytest.Metafunc) -> None:
    settings = npu_settings(metafunc.config)
    if _needs_values(metafunc, "npu_dtype"):
        import torch

        marked = markers.values(metafunc.definition, "npu_dtypes", dtype_name)
        asked = list(settings.dtypes) or marked or list(FLOATS)
        _fill(
            metafunc, "dtype", {name: getattr(torch, name, None) for name in (*asked, *(marked or ()))}, asked, marked
        )
    if _needs_values(metafunc, "npu_backend"):
        marked = markers.values(metafunc.definition, "npu_backends", _known_backend)
        _fill(metafunc, "backend", {name: name for name in settings.backends}, list(settings.backends), marked)


def _needs_values(metafunc: pytest.Metafunc, name: str) -> bool:
    return name in metafunc.fixturenames and not is_parametrized(metafunc, name)


def _fill(
    metafunc: pytest.Metafunc, what: str, values: dict[str, object], asked: list[str], marked: list[str] | None
) -> None:
    chosen = [pytest.param(values[name], id=name) for name in asked if marked is None or name in marked]
    if marked and not chosen:
        skip = pytest.mark.skip(reason=f"the test is for {', '.join(marked)}, which --npu-{what} leaves out")
        chosen = [pytest.param(None, id=marked[0], marks=skip)]
    metafunc.parametrize(f"npu_{what}", chosen)


def _known_backend(name: object) -> str:
    """A misspelt name would always skip its test. Any other unknown name may exist on another machine."""
    from npu_conformance.targets.base import ASCEND_BACKENDS

    backend = backend_name(str(name))
    known = (*ASCEND_BACKENDS, "inductor", "aot_eager", "npugraphs")
    if backend not in known and "".join(filter(str.isalnum, backend)) in (each.replace("_", "") for each in known):
        raise ValueError(unknown_choice("backend", backend, known))
    return backend
