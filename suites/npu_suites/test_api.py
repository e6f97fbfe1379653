"""`torch.npu` has the names that it announces, and takes the calls that are written for `torch.cuda`."""

import importlib
import warnings
from typing import Any

import pytest
import torch

from npu_suites.helpers.api import namespace, recorded, walk
from npu_suites.helpers.api.namespace import lacks, module_of, require_torch_npu
from npu_suites.helpers.api.new_process import in_new_process
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.api, standard]
fixture = namespace.fixture

LISTED = {parameter for parameters in recorded.DIFFERENCES.values() for parameter in parameters}


@in_new_process()
def test_each_exported_name_exists(npu: Any) -> None:
    """Otherwise `from torch_npu.npu import *` fails."""
    require_torch_npu()
    assert module_of(npu) is importlib.import_module("torch_npu.npu")
    missing = [
        f"{module.__name__}.{name}"
        for module in walk.public_modules()
        for name in getattr(module, "__all__", ())
        if not hasattr(module, name)
    ]
    assert not missing, missing


@in_new_process()
def test_the_names_are_the_recorded_ones(npu: Any) -> None:
    """A new name is no failure. The reason for the skip names it, because no test calls it yet."""
    require_torch_npu()
    names = walk.public_names().keys()
    if lost := recorded.NAMES - names:
        lacks(", ".join(sorted(lost)))
    if new := names - recorded.NAMES:
        pytest.skip(f"no test calls these new names of torch.npu: {', '.join(sorted(new))}")


def require_agreement(found: dict[str, str]) -> None:
    """A release may lack an option of its PyTorch. None may give another meaning to one that it has."""
    unlisted = {parameter: text for parameter, text in found.items() if parameter not in LISTED}
    changed = [f"{parameter} {text}" for parameter, text in unlisted.items() if text != walk.MISSING]
    assert not changed, "; ".join(changed)
    if unlisted:
        lacks(", ".join(unlisted))


@in_new_process()
def test_signatures_agree_with_cuda(npu: Any) -> None:
    require_torch_npu()
    require_agreement(walk.differences_from_cuda())


@pytest.mark.parametrize("path", ["amp.autocast", "graphs.graph", "memory.MemPool", "random.seed", "streams.Stream"])
@in_new_process()
def test_a_submodule_is_imported_once(npu: Any, path: str) -> None:
    """`from torch.cuda.streams import Stream` gives `torch.cuda.Stream`, and leaves the submodule in place."""
    name, _, member = path.partition(".")
    before = module_of(getattr(npu, name))
    expected = getattr(getattr(npu, name), member)
    imported = importlib.import_module(f"{npu}.{name}")
    assert getattr(imported, member) is expected
    assert module_of(getattr(npu, name)) is before


def test_an_unknown_name_is_an_attribute_error(npu: Any) -> None:
    """Libraries choose their code by `hasattr`, and tools read every name of `dir`."""
    module = module_of(npu)
    assert not hasattr(module, "no_such_function")
    assert [name for name in dir(module) if not hasattr(module, name)] == []


RENAMED = {"memory_cached": "memory_reserved", "max_memory_cached": "max_memory_reserved"}
DEPRECATION = (FutureWarning, DeprecationWarning)  # CUDA gives the first, and torch_npu the second


@pytest.mark.parametrize("name", RENAMED)
def test_an_old_name_warns_and_answers_as_the_new_one(npu: Any, npu_device: torch.device, name: str) -> None:
    torch.empty(1 << 25, dtype=torch.uint8, device=npu_device)
    npu.empty_cache()  # so that the peak is not the current value
    old = getattr(npu, name)
    with pytest.warns(DEPRECATION, match=RENAMED[name]):
        assert old(npu_device) == getattr(npu, RENAMED[name])(npu_device)


@pytest.mark.parametrize("name", ["reset_max_memory_allocated", "reset_max_memory_cached"])
def test_an_old_reset_warns_and_resets_every_peak(npu: Any, npu_device: torch.device, name: str) -> None:
    torch.empty(1 << 25, dtype=torch.uint8, device=npu_device)
    npu.empty_cache()
    old = getattr(npu, name)
    with pytest.warns(DEPRECATION, match="reset_peak_memory_stats"):
        old(npu_device)
    assert (npu.max_memory_allocated(), npu.max_memory_reserved()) == (npu.memory_allocated(), npu.memory_reserved())


RESULT_TYPES = {
    "is_available": bool,
    "is_initialized": bool,
    "is_bf16_supported": bool,
    "is_current_stream_capturing": bool,
    "device_count": int,
    "current_device": int,
    "initial_seed": int,
    "memory_allocated": int,
    "max_memory_reserved": int,
    "get_sync_debug_mode": int,
    "get_per_process_memory_fraction": float,
    "get_device_name": str,
    "get_allocator_backend": str,
    "memory_summary": str,
    "mem_get_info": tuple,
    "memory_snapshot": list,
    "get_rng_state_all": list,
    "init": type(None),
    "synchronize": type(None),
    "empty_cache": type(None),
    "ipc_collect": type(None),
}


@pytest.mark.parametrize("name", RESULT_TYPES)
def test_a_plain_call_gives_cudas_type_and_no_warning(npu: Any, name: str) -> None:
    function = getattr(npu, name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function()
    assert type(result) is RESULT_TYPES[name]
    assert [str(each.message) for each in caught] == []


def test_what_has_no_meaning_on_ascend_warns(npu: Any) -> None:
    require_torch_npu()
    for function in (npu.current_blas_handle, npu.aclnn.version):
        with pytest.warns(UserWarning):
            assert function() is None
    with pytest.warns(UserWarning):
        assert npu.preferred_linalg_library().name == "Default"
