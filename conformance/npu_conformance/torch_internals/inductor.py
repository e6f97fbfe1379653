"""Private names of Inductor: its settings, caches and compile workers. Importing this module does not import torch."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

TRACE_LOGGER = "torch.__trace"
_CUSTOM_PASSES = ("pre_grad_custom_pass", "joint_custom_pre_pass", "joint_custom_post_pass")
_CUSTOM_PASSES += ("post_grad_custom_pre_pass", "post_grad_custom_post_pass")  # type: ignore[assignment]
# Options for torch.compile. A custom pass with no uuid makes Inductor bypass its cache, and ascendc installs two.
USING_THE_CACHE = {"fx_graph_cache": True, **dict.fromkeys(_CUSTOM_PASSES)}


@dataclass
class Record:
    """What was compiled inside a `recording` block. It is complete when the block ends."""

    graphs: int = 0  # that Dynamo passed to the backend
    cache: dict[str, int] = field(default_factory=dict)  # the FX graph cache's counters: hit, miss and bypass
    constants: list[str] = field(default_factory=list)  # the device of each tensor constant given to generated code


@contextlib.contextmanager
def recording() -> Iterator[Record]:
    from unittest import mock

    import torch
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


def config() -> Any:
    import torch._inductor.config

    return torch._inductor.config


def loaded_setting(name: str) -> Any:
    """A setting, or None if this process has not imported Inductor."""
    return getattr(sys.modules.get("torch._inductor.config"), name, None)


def caches_allowed() -> contextlib.AbstractContextManager[Any]:
    """Override `force_disable_caches`, for which `torch.compile` has no option."""
    return config().patch(force_disable_caches=False)


def recomputing_activations(enabled: bool = True) -> contextlib.AbstractContextManager[Any]:
    """Compiled backward passes save as little as they can, and compute the rest again."""
    import torch._functorch.config

    return torch._functorch.config.patch(activation_memory_budget=0.0 if enabled else 1.0)


def options_of_mode(mode: str) -> dict[str, Any]:
    import torch._inductor

    return torch._inductor.list_mode_options(mode)


def replace_compiler(compile_graph: Callable[..., Any]) -> None:
    import torch._inductor.compile_fx

    torch._inductor.compile_fx.compile_fx = compile_graph


def call_in_compile_worker(function: Callable[[], Any]) -> Any:
    from torch._inductor.async_compile import AsyncCompile

    pool: Any = AsyncCompile.process_pool()
    if hasattr(pool, "wakeup"):  # an idle pool has no workers
        pool.wakeup()
    return pool.submit(function).result()
