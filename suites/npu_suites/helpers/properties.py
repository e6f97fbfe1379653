"""What the suites that use Hypothesis share: how long a level searches, and which values a target can hold."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import pytest
import torch
from hypothesis.strategies import SearchStrategy

from npu_conformance import Search, Target, formats, strategies
from npu_conformance.dtypes import dtype_name
from npu_conformance.strategies import KINDS
from pytest_npu import npu_settings

EXAMPLES = {"smoke": 10, "standard": 25, "full": 200}


@pytest.fixture
def usable(pytestconfig: pytest.Config, npu_target: Target) -> UsableValues:
    return UsableValues(pytestconfig, npu_target)


@pytest.fixture
def search(pytestconfig: pytest.Config, npu_target: Target, npu_seed: int, npu_listed: bool) -> Search:
    return Search(npu_target, npu_seed, EXAMPLES[npu_settings(pytestconfig).level], shrinks=not npu_listed)


def private_formats_allowed() -> contextlib.AbstractContextManager[None]:
    if limit := formats.limit():
        pytest.skip(limit)
    return formats.allowed()


class UsableValues:
    """The dtypes and values that lie within the target's limits and that --npu-dtype leaves in."""

    def __init__(self, config: pytest.Config, target: Target) -> None:
        self._asked, self._target = npu_settings(config).dtypes, target

    def dtypes(self, among: Sequence[torch.dtype] = strategies.DTYPES) -> list[torch.dtype]:
        asked = [dtype for dtype in among if not self._asked or dtype_name(dtype) in self._asked]
        if not asked:
            pytest.skip(f"the test is for {', '.join(map(dtype_name, among))}, which --npu-dtype leaves out")
        limits = {dtype: self._target.dtype_limit(dtype) for dtype in asked}
        if all(limits.values()):
            pytest.skip(str(limits[asked[0]]))
        return [dtype for dtype in asked if not limits[dtype]]

    def values(
        self, among: Sequence[torch.dtype] = strategies.DTYPES, kinds: Sequence[str] = KINDS
    ) -> SearchStrategy[strategies.Values]:
        possible = [kind for kind in kinds if kind != "nonfinite" or not self._target.nonfinite_limit()]
        return strategies.values(self.dtypes(among), possible)
