"""Decoding under reduce-overhead. The sequence lengths are host arguments, which a captured graph must be told of."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pytest
import torch
from torch import Tensor

from npu_conformance import (
    Checker,
    Compare,
    Target,
    call_fresh,
    features,
    fused_references,
    graph_capture,
    make_target,
    require_inductor,
)
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.graphs, standard]

OPERATOR = "npu_fused_infer_attention_score_v2"
BATCH, HEADS, HEAD_SIZE, CACHE_LENGTH = 2, 8, 128, 128
# Dynamo takes integers that are equal in the first call for one symbol, so these equal nothing else.
FIRST_LENGTHS = [64, 61]
LATER_LENGTHS = [[100, 50], [80, 90], [127, 30]]


def _attend(operator: Callable[..., Any], query: Tensor, key: Tensor, value: Tensor, lengths: list[int]) -> Tensor:
    settings = {"num_query_heads": HEADS, "softmax_scale": HEAD_SIZE**-0.5, "input_layout": "BSH"}
    return operator(query, key, value, actual_seq_kvlen=lengths, **settings)[0]


def decode(query: Tensor, key: Tensor, value: Tensor, lengths: list[int]) -> Tensor:
    return _attend(torch.ops.npu.npu_fused_infer_attention_score_v2, query, key, value, lengths)


def decoder(compare: Compare) -> Callable[[list[int]], None]:
    """A function that checks one step of decoding, with new tensors and the given lengths."""
    reference = partial(_attend, fused_references.npu_fused_infer_attention_score_v2)
    compare = compare.using(reference=reference, mode="reduce-overhead", dynamic=True, fullgraph=True)

    def step(lengths: list[int]) -> None:
        sizes = (1, CACHE_LENGTH, CACHE_LENGTH)
        compare(decode, *(torch.randn(BATCH, size, HEADS * HEAD_SIZE, dtype=torch.float16) for size in sizes), lengths)

    return step


@pytest.fixture(autouse=True)
def _updatable_graphs(npu_target: Target, npu_backend: str) -> None:
    features.require(npu_target, features.operator(OPERATOR), features.GRAPH_CAPTURE, features.GRAPH_UPDATES)
    require_inductor(npu_target, npu_backend)


def test_changing_lengths(npu_target: Target, npu_compare: Compare) -> None:
    """Each list comes often enough to be replayed, whether or not it gets a graph of its own."""
    step, every = decoder(npu_compare), [FIRST_LENGTHS, *LATER_LENGTHS]
    for lengths in every * graph_capture.CALLS_UNTIL_STEADY:
        step(lengths)
    with graph_capture.graph_events(npu_target) as events:
        for lengths in every:
            step(lengths)
    assert events.count(graph_capture.REPLAY) == len(every)


def test_graph_key_is_reused(npu_target: Target, npu_compare: Compare) -> None:
    """New lengths update the graph that there is. A graph for each would mean that decoding never replays."""
    features.require(npu_target, features.GRAPH_KEY_REUSE)
    step = decoder(npu_compare)
    for _ in range(graph_capture.CALLS_UNTIL_STEADY):
        step(FIRST_LENGTHS)
    with graph_capture.graph_events(npu_target) as events:
        for lengths in LATER_LENGTHS:
            step(lengths)
    assert sorted(events) == sorted([graph_capture.UPDATE, graph_capture.REPLAY] * len(LATER_LENGTHS))


def events_of_a_steady_step(backend: str, precision: str, seed: int) -> list[str]:
    torch.manual_seed(seed)
    target = make_target("ascend", {})
    step = decoder(Compare(Checker(target, target.devices()[0], backend, precision)))
    for lengths in [FIRST_LENGTHS, LATER_LENGTHS[0]] * graph_capture.CALLS_UNTIL_STEADY:
        step(lengths)
    with graph_capture.graph_events(target) as events:
        step(FIRST_LENGTHS)
    return events


def test_update_comes_before_a_blocking_replay(npu_target: Target, npu_checker: Checker, npu_seed: int) -> None:
    """The graph waits for its update, so a launch that blocks until the graph ends would never return."""
    given = npu_checker.backend, npu_checker.precision, npu_seed
    events = call_fresh(npu_target, events_of_a_steady_step, *given, environment={"ASCEND_LAUNCH_BLOCKING": "1"})
    assert events == [graph_capture.UPDATE, graph_capture.REPLAY]


def test_update_comes_after_an_asynchronous_replay(npu_target: Target, npu_checker: Checker, npu_seed: int) -> None:
    """The host then prepares the update while the card is running."""
    features.require(npu_target, features.DEFERRED_GRAPH_UPDATES)
    given = npu_checker.backend, npu_checker.precision, npu_seed
    events = call_fresh(npu_target, events_of_a_steady_step, *given, environment={"ASCEND_LAUNCH_BLOCKING": None})
    assert events == [graph_capture.REPLAY, graph_capture.UPDATE]
