"""The names of stock PyTorch that importing torch_npu replaces, each with the probe that calls it."""

import contextlib
import inspect
import pkgutil
from typing import Any

from npu_conformance import replacements

_C10D = "torch.distributed.distributed_c10d"
PROBES = {
    "sys:excepthook": "settings.uncaught_errors_are_shown",
    "warnings:showwarning": "settings.warnings_are_shown",
    "torch:load": "saving.locations",
    "torch:save": "saving.bytes_of_a_file",
    "torch:from_dlpack": "eager.dlpack_exchange",
    "torch:to_dlpack": "eager.dlpack_exchange",
    "torch:Tensor.__repr__": "eager.printing",
    "torch:_TorchCompileInductorWrapper.__init__": "tracing.options_of_compile",
    "torch:_TorchCompileInductorWrapper.apply_options": "tracing.options_of_compile",
    "torch._decomp.decompositions:_max_unpoolnd": "eager.unpooling_of_meta_tensors",
    "torch._logging:set_logs": "settings.log_levels",
    "torch._prims.rng_prims:get_device": "tracing.checkpoints_with_dropout",
    "torch.distributed:batch_isend_irecv": "workers.refused_batch_of_operations",
    "torch.distributed:gather": "workers.gathering",
    "torch.distributed:gather_object": "workers.gathering",
    f"{_C10D}:batch_isend_irecv": "workers.refused_batch_of_operations",
    f"{_C10D}:gather": "workers.gathering",
    f"{_C10D}:gather_object": "workers.gathering",
    f"{_C10D}:rendezvous": "workers.process_groups",
    f"{_C10D}:_new_process_group_helper": "workers.process_groups",
    "torch.distributed.fsdp.sharded_grad_scaler:ShardedGradScaler": "workers.sharded_gradient_scaler",
    "torch.multiprocessing.reductions:reduce_storage": "workers.sent_tensors",
    "torch.multiprocessing.reductions:reduce_tensor": "workers.sent_tensors",
    "torch.nn.attention.flex_attention:_validate_device": "eager.flex_attention_refusals",
    "torch.nn.modules.module:Module.to": "eager.module_to",
    "torch.optim.optimizer:_get_foreach_kernels_supported_devices": "eager.optimizers",
    "torch.profiler.profiler:_KinetoProfile.add_metadata": "eager.profiler_metadata",
    "torch.profiler.profiler:_KinetoProfile.add_metadata_json": "eager.profiler_metadata",
    "torch.serialization:_legacy_save": "saving.locations",
    "torch.serialization:_save": "saving.bytes_of_a_file",
    "torch.serialization:save": "saving.kinds_of_file",
    "torch.storage:TypedStorage._deepcopy": "saving.deep_copies",
    "torch.storage:UntypedStorage.cpu": "saving.storages_on_the_host",
    "torch.utils._config_module:ConfigModule.get_config_copy": "tracing.copies_of_settings",
    "torch.utils.data.dataloader:DataLoader.__iter__": "workers.loader_without_workers",
    "torch.utils.data.dataloader:_MultiProcessingDataLoaderIter.__init__": "workers.loader_with_workers",
    "torch.utils.deterministic:_Deterministic.fill_uninitialized_memory": "eager.filling_of_new_memory",
    "torch.utils.dlpack:from_dlpack": "eager.dlpack_exchange",
    "torch.utils.dlpack:to_dlpack": "eager.dlpack_exchange",
}
# A reason, and the names of which only the signature is compared.
NO_PROBE = {
    "it is called only for an accelerator": [
        "torch._prims.rng_prims:philox_rand_offset",
        "torch._prims.rng_prims:register_philox_rand",
        "torch.multiprocessing.reductions:reduce_event",
        "torch.utils._triton:has_triton",
        f"{_C10D}:_add_ephemeral_timeout_for_all_pgs",
        f"{_C10D}:ProcessGroup._get_sequence_number_for_group",
    ],
    "every compiled test calls it": ["torch:_TorchCompileInductorWrapper.__call__"],
    "it needs several processes": [
        "torch.distributed.launcher.api:_get_addr_and_port",
        "torch.distributed.nn.functional:_AllGatherBase.backward",
        "torch.distributed.tensor.experimental._context_parallel._attention:_disable_cp_dtensor_dispatcher",
        "torch.distributed.tensor.experimental._context_parallel._attention:_enable_cp_dtensor_dispatcher",
    ],
}
KNOWN = [*PROBES, *(name for names in NO_PROBE.values() for name in names)]


def keywords_of(names: list[str] | None = None) -> dict[str, list[str] | None]:
    """Of those that exist, and by default of all whose code is torch_npu's. None stands for any keyword."""
    found = {}
    for name in replacements.defined_by("torch_npu") if names is None else names:
        with contextlib.suppress(ImportError, AttributeError):
            found[name] = _keywords(pkgutil.resolve_name(name))
    return found


def _keywords(value: Any) -> list[str] | None:
    try:
        parameters = inspect.signature(value, follow_wrapped=False).parameters.values()
    except (TypeError, ValueError):  # a property, or written in C++
        return None
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return _keywords(value.__wrapped__) if hasattr(value, "__wrapped__") else None
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
