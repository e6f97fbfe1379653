"""What Dynamo and Inductor did behind a call: how often they compiled, and what their cache gave back."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch

from npu_conformance.errors import OutsideLimits
from npu_conformance.targets.base import Target

_CUSTOM_PASSES = (
    "pre_grad_custom_pass",
    "joint_custom_pre_pass",
    "joint_custom_post_pass",
    "post_grad_custom_pre_pass",
    "post_grad_custom_post_pass",
)
# A custom pass with no uuid makes Inductor bypass its cache, and ascendc installs two.
USING_THE_CACHE = {"fx_graph_cache": True, **dict.fromkeys(_CUSTOM_PASSES)}


@dataclass
class Record:
    """Complete when its block ends."""

    graphs: int = 0  # that Dynamo handed to the backend
    cache: dict[str, int] = field(default_factory=dict)  # the FX graph cache's counters: hit, miss and bypass
    constants: list[str] = field(default_factory=list)  # the device of each tensor constant given to generated code


@contextlib.contextmanager
def recording() -> Iterator[Record]:
    from torch._inductor.codecache import PyCodeCache

    record, before, load = Record(), _counts(), PyCodeCache.load_by_key_path

    def load_noting_constants(key: str, path: str, linemap: Any = None, attrs: Any = None, **options: Any) -> Any:
        record.constants += [str(value.device) for value in (attrs or {}).values() if isinstance(value, torch.Tensor)]
        return load(key, path, linemap, attrs, **options)

    with mock.patch.object(PyCodeCache, "load_by_key_path", load_noting_constants):
        yield record
    record.cache = {name: count - before[name] for name, count in _counts().items()}
    record.graphs = record.cache.pop("graphs")


def _counts() -> dict[str, int]:
    from torch._dynamo.utils import counters

    cache = {name: counters["inductor"][f"fxgraph_cache_{name}"] for name in ("hit", "miss", "bypass")}
    return {"graphs": counters["stats"]["unique_graphs"], **cache}


def caches_allowed() -> contextlib.AbstractContextManager[Any]:
    """`torch.compile` takes no option for this one."""
    import torch._inductor.config

    return torch._inductor.config.patch(force_disable_caches=False)


def is_inductor(target: Target, backend: str) -> bool:
    return target.kernel_pattern(backend) is not None


def require_inductor(target: Target, backend: str) -> None:
    if not is_inductor(target, backend):
        raise OutsideLimits(f"needs one of Inductor's backends, which {backend} is not")
