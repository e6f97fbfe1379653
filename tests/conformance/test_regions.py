"""Which regions of a run `npu_compare_calls` compiles."""

import pytest
import torch

from npu_conformance.calls.compare import CompareCalls


def in_six_shapes(matrix):
    """Each product ends a region, and each shape comes twice."""
    return [torch.ones(rows, 3).cumsum(1) @ matrix for rows in (2, 3, 4, 5, 6, 7) * 2]


@pytest.mark.parametrize(("every_call", "compiled"), [(False, 4), (True, 6)])
def test_a_region_is_compiled_once_for_each_shape_up_to_a_limit(checker, every_call, compiled):
    checker.backend = "eager"
    assert CompareCalls(checker, every_call=every_call)(in_six_shapes, torch.ones(3, 3)).compiled == compiled
    assert ("2 further shapes of regions were not compiled" in checker.evidence.notes) != every_call
