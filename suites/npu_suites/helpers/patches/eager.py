"""Probes of modules, optimizers, printing, DLPack and other eager functions, with tensors that are not on a card."""

import json
from pathlib import Path
from typing import Any

import numpy
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils import checkpoint, dlpack

from npu_conformance import replacements
from npu_suites.helpers.patches.answers import attempt, warned


def _network() -> Any:
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(2, 2, 2), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 2))


def module_to() -> Any:
    forms: list[tuple[Any, ...]] = [(), ("cpu",), ("meta",), (torch.half,), ("cpu", torch.double, True)]
    forms += [(torch.ones(1, dtype=torch.bfloat16),), (torch.device("meta"), torch.half), (torch.complex64,)]
    network = _network()
    return [_network().to(*form) for form in forms], network.to(device="cpu", non_blocking=True) is network


def module_to_channels_last() -> Any:
    return _network().to(memory_format=torch.channels_last), attempt(
        _network().to, memory_format=torch.channels_last_3d
    )


def module_to_channels_last_3d() -> Any:
    layer: Any = nn.Conv3d(2, 2, 2, device="meta")
    return layer.to(memory_format=torch.channels_last_3d)


def module_to_refusals() -> Any:
    return {
        "integers": attempt(_network().to, torch.int32),
        "copy": attempt(_network().to, torch.half, copy=True),
        "from meta": attempt(_network().to("meta").to, "cpu"),
        "complex": warned(_network().to, torch.complex64),
    }


def module_to_with_gradients_and_lazy_parameters() -> Any:
    network = _network()
    network(torch.ones(2, 2, 3, 3)).sum().backward()
    lazy = nn.LazyLinear(2).to("cpu", torch.double)
    lazy(torch.ones(3, dtype=torch.double))
    return [each.grad for each in network.to(torch.double).parameters()], lazy


def layers_that_torch_npu_has_replaced() -> Any:
    """Older releases have their own `forward` for these."""
    torch.manual_seed(0)
    x, lstm, norm = torch.randn(3, 2, 4), nn.LSTM(4, 3, bidirectional=True), nn.LayerNorm(4)
    packed = nn.utils.rnn.pack_padded_sequence(x, [2, 3], enforce_sorted=False)
    lent = {name: torch.zeros_like(value) for name, value in lstm.named_parameters()}
    return {
        "lstm": [torch.func.functional_call(lstm, lent, x), lstm(x), lstm(x[:, 0]), lstm(packed)],
        "lstm with a wrong state": attempt(lstm, x, (torch.zeros(1, 3), torch.zeros(1, 3))),
        "norms": [norm(x), norm.eval()(x), nn.SyncBatchNorm(2)(x), attempt(nn.BatchNorm1d(4), x[0, :1])],
    }


def optimizers() -> Any:
    networks = []
    options: list[dict[str, Any]] = [{}, {"foreach": True}, {"fused": True}]
    for kind in (torch.optim.SGD, torch.optim.AdamW):
        for each in options:
            networks.append(network := _network())
            network(torch.randn(2, 2, 3, 3)).square().sum().backward()
            nn.utils.clip_grad_norm_(network.parameters(), 0.5)
            kind(network.parameters(), lr=0.1, **each).step()
    return networks


def printing() -> Any:
    x = torch.arange(4.0)
    with replacements.fake_mode():
        fake = repr(torch.ones(2))
    tensors = [x, x.half(), x.to("meta"), x.to_sparse(), nn.Parameter(x), nn.Parameter(x) * 2, torch.ones(2000)]
    return [repr(each) for each in tensors], fake, f"{x[1]:.2f}"


def dlpack_exchange() -> Any:
    tensors = [torch.arange(12).view(3, 4)[1:, ::2].t(), torch.tensor(1.5), torch.empty(0, 2)]
    tensors += [torch.ones(2, dtype=dtype) for dtype in (torch.bool, torch.bfloat16, torch.complex64, torch.uint16)]
    received = [[torch.from_dlpack(each), dlpack.from_dlpack(dlpack.to_dlpack(each))] for each in tensors]
    array = numpy.zeros(3)
    torch.from_dlpack(array[1:]).fill_(2)
    tensors[0].fill_(7)
    return received, array.tolist(), numpy.from_dlpack(torch.ones(2)).tolist()


def dlpack_refusals() -> Any:
    capsule = dlpack.to_dlpack(torch.ones(2))
    dlpack.from_dlpack(capsule)
    bad = [capsule, 1, torch.ones(1, requires_grad=True), torch.ones(1, device="meta")]
    return [attempt(torch.from_dlpack, each) for each in bad]


def checkpoints_with_dropout() -> Any:
    gradients = []
    for reentrant in (False, True):
        torch.manual_seed(0)
        x = torch.ones(16, requires_grad=True)
        checkpoint.checkpoint(lambda x: F.dropout(x * x), x, use_reentrant=reentrant).sum().backward()
        gradients.append(x.grad)
    return gradients


def checkpoints_under_autocast() -> Any:
    """The second forward pass must run under the autocast of the first."""
    weight = torch.full((2, 2), 1.001, requires_grad=True)
    with torch.autocast("cpu"):
        loss = checkpoint.checkpoint(lambda x: (x @ x).sin(), weight, use_reentrant=False).sum()
    return torch.autograd.grad(loss, weight)


def random_state() -> Any:
    torch.manual_seed(3)
    with torch.random.fork_rng(devices=[]):
        inside = torch.rand(2)
    return inside, torch.rand(2), torch.initial_seed(), torch.rand(2, generator=torch.Generator().manual_seed(1))


def filling_of_new_memory() -> Any:
    from torch.utils import deterministic

    seen = []
    for fill in (False, True):
        deterministic.fill_uninitialized_memory = fill  # type: ignore[attr-defined]
        seen.append(deterministic.fill_uninitialized_memory)  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(True)
    try:
        return seen, torch.empty(2), torch.empty(2, dtype=torch.int8)
    finally:
        torch.use_deterministic_algorithms(False)


def _unpool_meta(shape: tuple[int, ...], size: list[int]) -> Any:
    x = torch.empty(shape, device="meta")
    return attempt(torch.ops.aten.max_unpool2d, x, x.long(), size)


def unpooling_of_meta_tensors() -> Any:
    return _unpool_meta((2, 3, 2, 2), [4, 4]), _unpool_meta((3, 2, 2), [5, 4]), _unpool_meta((0, 3, 2, 2), [4, 4])


def flex_attention() -> Any:
    from torch.nn.attention.flex_attention import flex_attention

    x = torch.arange(32.0).view(1, 1, 2, 16).sin()
    return flex_attention(x, x, x, lambda score, batch, head, query, key: score + query - key)


def flex_attention_refusals() -> Any:
    from torch.nn.attention.flex_attention import flex_attention

    tensors = [torch.ones(1, 1, 2, 16, requires_grad=True), torch.ones(1, 1, 2, 16, device="meta")]
    return [attempt(flex_attention, x, x, x) for x in tensors]


def profiler_metadata() -> Any:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        profile.add_metadata("plain", "two words")
        profile.add_metadata_json("structure", '{"sizes": [1, 2]}')
        torch.ones(1).neg()
    profile.export_chrome_trace("trace.json")
    trace = json.loads(Path("trace.json").read_text())
    return trace.get("plain"), trace.get("structure"), "aten::neg" in {event.name for event in profile.events()}
