"""Every collective and point-to-point call gives each rank what plain arithmetic says, and touches nothing else."""

from typing import Any

import pytest
import torch

from npu_conformance import Target, dtypes, features
from npu_conformance.distributed import CALLS, Collective, Ranks, check_collective
from npu_suites.helpers.distributed import cards  # noqa: F401
from npu_suites.helpers.levels import names, standard

pytestmark = [pytest.mark.distributed, pytest.mark.usefixtures("cards")]

REDUCING = [name for name, call in CALLS.items() if call.reduces]
MOVING = [name for name in CALLS if name not in REDUCING]
OF_PYTORCH = [name for name, call in CALLS.items() if not call.of_torch_npu]
every_call = pytest.mark.parametrize("call", names(CALLS, smoke=OF_PYTORCH))
# Whole tiles, so that a call which mistakes the format cannot reach outside its buffers.
TILED_SHAPES = {"FRACTAL_NZ": (32, 48), "NC1HWC0": (2, 32, 2, 3)}
# The libraries move a long message in pieces of this size. Their defaults are up to 200 MB.
SMALL_BUFFERS = {"HCCL_BUFFSIZE": "1", "P2P_HCCL_BUFFSIZE": "1", "NCCL_BUFFSIZE": str(2**20)}
BUFFER_ELEMENTS = 2**20 // 4


def with_sides(calls: list[str]) -> pytest.MarkDecorator:
    """The inputs alone, the outputs alone, and both. A call that works in place has only the last."""
    sides = ("inputs", "outputs", "both")
    pairs = [(call, side) for call in calls for side in sides if side == "both" or not CALLS[call].in_place]
    return pytest.mark.parametrize(("call", "side"), pairs)


def laid_out(side: str, layout: str) -> dict[str, Any]:
    return {name: layout for name in ("inputs", "outputs") if side in (name, "both")}


@every_call
def test_call(npu_ranks: Ranks, call: str) -> None:
    check_collective(npu_ranks, Collective(call))


@pytest.mark.npu_dtypes(*dtypes.FLOATS, *dtypes.INTEGERS)
@pytest.mark.parametrize("op", names(["SUM", "PRODUCT", "MIN", "MAX"], smoke=["SUM", "MAX"]))
@pytest.mark.parametrize("call", names(REDUCING, smoke=["all_reduce"]))
def test_reduction(npu_ranks: Ranks, call: str, op: str, npu_dtype: torch.dtype) -> None:
    check_collective(npu_ranks, Collective(call, op, npu_dtype))


@pytest.mark.parametrize("op", ["AVG", "PREMUL_SUM", "PREMUL_SUM_tensor"])
@pytest.mark.parametrize("call", names(REDUCING, smoke=["reduce_scatter_tensor"]))
def test_scaled_sum(npu_ranks: Ranks, call: str, op: str, npu_dtype: torch.dtype) -> None:
    check_collective(npu_ranks, Collective(call, op, npu_dtype, checks_inputs=op == "AVG"))


@pytest.mark.parametrize("call", names([name for name in REDUCING if not CALLS[name].in_place], smoke=OF_PYTORCH))
def test_scaled_sum_leaves_its_input(npu_ranks: Ranks, call: str) -> None:
    check_collective(npu_ranks, Collective(call, "PREMUL_SUM"))


@standard
@pytest.mark.npu_dtypes("int32", "bool")
@pytest.mark.parametrize("op", ["BAND", "BOR", "BXOR"])
@pytest.mark.parametrize("call", REDUCING)
def test_bitwise_reduction(npu_ranks: Ranks, call: str, op: str, npu_dtype: torch.dtype) -> None:
    check_collective(npu_ranks, Collective(call, op, npu_dtype))


@standard
@pytest.mark.npu_dtypes("float16", "bfloat16", *dtypes.INTEGERS)
@pytest.mark.parametrize("call", MOVING)
def test_dtype(npu_ranks: Ranks, call: str, npu_dtype: torch.dtype) -> None:
    check_collective(npu_ranks, Collective(call, dtype=npu_dtype))


@standard
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@every_call
def test_wide_dtype(npu_ranks: Ranks, call: str, dtype: str) -> None:
    """A card can hold and send float64 even where it cannot compute with it."""
    check_collective(npu_ranks, Collective(call, dtype=getattr(torch, dtype)))


@standard
@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (1,), (128,), (129,)], ids=lambda shape: "x".join(map(str, shape)))
@every_call
def test_shape(npu_ranks: Ranks, call: str, shape: tuple[int, ...]) -> None:
    """Empty, of one element, and around the 512 bytes to which torch_npu pads."""
    check_collective(npu_ranks, Collective(call, shape=shape))


@standard
@pytest.mark.parametrize("call", [name for name, call in CALLS.items() if not call.needs_rows])
def test_no_dimensions(npu_ranks: Ranks, call: str) -> None:
    check_collective(npu_ranks, Collective(call, shape=()))


@every_call
def test_offset(npu_ranks: Ranks, call: str) -> None:
    check_collective(npu_ranks, Collective(call, dtype=torch.float16, **laid_out("both", "offset")))


@standard
@pytest.mark.parametrize("layout", ["transposed", "strided", "channels_last"])
@with_sides(list(CALLS))
def test_not_contiguous(npu_ranks: Ranks, call: str, side: str, layout: str) -> None:
    """The call may be refused. If it is accepted, it must follow the strides."""
    check_collective(npu_ranks, Collective(call, **laid_out(side, layout)))


@standard
@pytest.mark.parametrize("name", TILED_SHAPES)
@with_sides(list(CALLS))
def test_private_format(npu_ranks: Ranks, call: str, side: str, name: str) -> None:
    check_collective(npu_ranks, Collective(call, "SUM", torch.float16, TILED_SHAPES[name], **laid_out(side, name)))


@standard
@pytest.mark.parametrize("call", [name for name, call in CALLS.items() if not call.point_to_point])
def test_async_op(npu_ranks: Ranks, call: str) -> None:
    """The result is there after `wait()`, with what the backend does after the exchange, such as AVG's division."""
    check_collective(npu_ranks, Collective(call, "AVG" if call in REDUCING else "SUM", async_op=True))


def subgroups(size: int) -> list[tuple[tuple[int, ...], ...]]:
    """All ranks but the first, then the even and the odd ones at the same time. Of two ranks, a group needs both."""
    ranks = tuple(range(size))
    return [(ranks[1:] if size > 2 else ranks,), *([(ranks[::2], ranks[1::2])] if size > 3 else [])]


@standard
@every_call
def test_subgroup(npu_ranks: Ranks, call: str) -> None:
    op = "AVG" if call in REDUCING else "SUM"  # it must divide by the size of the subgroup
    for groups in subgroups(npu_ranks.size):
        check_collective(npu_ranks, Collective(call, op, groups=groups))


@standard
@pytest.mark.parametrize("call", [name for name, call in CALLS.items() if call.names_a_rank])
def test_peer_named_by_its_rank_in_the_group(npu_ranks: Ranks, call: str) -> None:
    for groups in subgroups(npu_ranks.size):
        check_collective(npu_ranks, Collective(call, groups=groups, by_group_rank=True))


@standard
@pytest.mark.parametrize("size", ["all_parts_fill_it", "one_less", "one_more", "over_twice"])
@every_call
def test_size_around_the_buffer(npu_ranks: Ranks, call: str, size: str) -> None:
    elements = {
        "all_parts_fill_it": BUFFER_ELEMENTS // npu_ranks.size,
        "one_less": BUFFER_ELEMENTS - 1,
        "one_more": BUFFER_ELEMENTS + 1,
        "over_twice": 2 * BUFFER_ELEMENTS + 3,
    }
    check_collective(npu_ranks.using(environment=SMALL_BUFFERS), Collective(call, shape=(elements[size],)))


@standard
@pytest.mark.parametrize("layout", ["offset", "transposed", "FRACTAL_NZ"])
@with_sides(["gather", "scatter", "all_to_all", "all_to_all_uneven"])
def test_compatible_implementation(npu_target: Target, npu_ranks: Ranks, call: str, side: str, layout: str) -> None:
    """Under this switch torch_npu builds these calls from sends and receives."""
    features.require(npu_target, features.COMPATIBLE_KERNELS)
    ranks = npu_ranks.using(environment={"TORCH_NPU_USE_COMPATIBLE_IMPL": "1"})
    check_collective(
        ranks, Collective(call, "SUM", torch.float16, TILED_SHAPES["FRACTAL_NZ"], **laid_out(side, layout))
    )
