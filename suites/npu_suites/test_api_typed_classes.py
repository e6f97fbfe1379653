"""The tensor and storage classes of one dtype, such as `torch.npu.FloatTensor`, agree with those of the CPU."""

from typing import Any

import pytest
import torch

from npu_suites.helpers.api import namespace
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.api, standard, pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")]
fixture = namespace.fixture

KINDS = ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float")
VALUES = [1, 0, 1]


@pytest.mark.parametrize("name", [f"{kind}Tensor" for kind in KINDS])
def test_tensor_class(npu: Any, npu_device: torch.device, name: str) -> None:
    on_card, expected = getattr(npu, name), getattr(torch, name)(VALUES)
    for made in (on_card(VALUES), expected.to(npu_device), expected.type(on_card), expected.type(f"{npu}.{name}")):
        assert (made.device, made.dtype, made.tolist()) == (npu_device, expected.dtype, expected.tolist())
        assert made.type() == f"{npu}.{name}"
        assert isinstance(made, on_card)
    assert not isinstance(expected, on_card)
    assert on_card(2, 3).shape == (2, 3)


@pytest.mark.parametrize("name", [f"{kind}Storage" for kind in KINDS])
def test_storage_class(npu: Any, npu_device: torch.device, name: str) -> None:
    on_card, expected = getattr(npu, name), getattr(torch, name)(VALUES)
    made = on_card(VALUES)
    assert on_card.dtype == made.dtype == expected.dtype
    assert (made.device, made.nbytes(), made.cpu().tolist()) == (npu_device, expected.nbytes(), expected.tolist())
    assert torch.empty(1, dtype=expected.dtype, device=npu_device).storage_type() is on_card
    with pytest.raises(RuntimeError, match="from_buffer"):
        on_card.from_buffer(bytes(8))


def test_the_classes_of_float64_name_their_dtype(npu: Any) -> None:
    """Nothing is made with them, because Ascend has no float64 arithmetic."""
    assert npu.DoubleStorage.dtype == npu.DoubleTensor.dtype == torch.float64
