"""torch.compile for "npu". Importing Dynamo and Inductor takes seconds, so each is set up only when it is imported."""

import importlib

from npu_sim.import_hook import after_import


def register_on_import() -> None:
    after_import("torch._inductor.config", _accept_npu_backend_option)
    after_import("torch._dynamo", lambda: importlib.import_module("npu_sim.compiler.dynamo").register())
    after_import("torch._inductor.graph", lambda: importlib.import_module("npu_sim.compiler.inductor").register())


def _accept_npu_backend_option() -> None:
    """As a config entry it is legal in `options={...}` and part of the cache keys. It selects nothing."""
    from torch.utils._config_module import _Config, _ConfigEntry

    config = importlib.import_module("torch._inductor.config")
    config._config["npu_backend"] = _ConfigEntry(_Config(default="default", value_type=str), "npu_backend")
