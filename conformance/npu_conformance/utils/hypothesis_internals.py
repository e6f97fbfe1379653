"""The one private name of Hypothesis that the library uses."""

import contextlib
from typing import Any
from unittest import mock

import hypothesis

DRAWS_LOCAL_CONSTANTS = hypothesis.__version_info__ >= (6, 131, 1)


def without_local_constants() -> contextlib.AbstractContextManager[Any]:
    """Hypothesis also draws the literals of all imported modules, which would make examples depend on test order."""
    method = "hypothesis.internal.conjecture.providers.HypothesisProvider._maybe_draw_constant"
    return mock.patch(method, lambda *args, **kwargs: None) if DRAWS_LOCAL_CONSTANTS else contextlib.nullcontext()
