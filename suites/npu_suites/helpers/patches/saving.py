"""Probes of `torch.save`, `torch.load`, storages and copies, with tensors that are not on a card."""

import copy
import io
import os
import pickle
import threading
import types
import zipfile
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Any

import torch
from torch.utils import serialization

from npu_conformance import replacements
from npu_suites.helpers.patches.answers import attempt, environment, warned

config: Any = serialization.config


def _checkpoint() -> dict[str, Any]:
    base = torch.arange(24.0).view(4, 6)
    return {
        "view": base[1:, ::2].t(),
        "base": base,
        "parameter": torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16)),
        "leaf": torch.ones(2, requires_grad=True),
        "conjugated": torch.tensor([1 + 2j]).conj(),
        "nested": [(torch.tensor(3), torch.empty(0, 2)), OrderedDict(flag=torch.tensor([True]))],
    }


def _saved(value: Any, **options: Any) -> io.BytesIO:
    torch.save(value, buffer := io.BytesIO(), **options)
    buffer.seek(0)
    return buffer


def _legacy(value: Any) -> io.BytesIO:
    return _saved(value, _use_new_zipfile_serialization=False)


def _records(file: Any) -> dict[str, bytes]:
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "serialization_id" not in name}


def _in_both_formats(value: Any, *args: Any, **kwargs: Any) -> list[Any]:
    return [torch.load(save(value), *args, **kwargs) for save in (_saved, _legacy)]


def bytes_of_a_file() -> Any:
    options: list[dict[str, Any]] = [{}, {"pickle_protocol": 4}, {"_disable_byteorder_record": True}]
    return [_records(_saved(_checkpoint(), **each)) for each in options]


def alignment_and_checksums() -> Any:
    with config.patch({"save.storage_alignment": 4096, "save.compute_crc32": False}):
        file = _saved(_checkpoint())
    return len(file.getvalue()), torch.load(file)


def locations() -> Any:
    choices = [None, "cpu", torch.device("cpu"), {"cpu": "cpu"}, lambda storage, tag: storage, lambda *_: None]
    loaded = [_in_both_formats(_checkpoint(), where, weights_only=only) for where in choices for only in (True, False)]
    for zipped, legacy in loaded:
        zipped["view"].neg_(), legacy["view"].neg_()  # the base shares its storage
    return loaded


def load_onto_meta() -> Any:
    return [torch.load(_saved(_checkpoint()), where) for where in ("meta", torch.device("meta"), {"cpu": "meta"})]


def other_layouts() -> Any:
    dense = torch.eye(3)
    quantized = torch.quantize_per_tensor(dense, 0.5, 1, torch.qint8)
    nested = torch.nested.nested_tensor([dense[0], dense[1, :2]])
    newer = [nested, dense.to(torch.uint16), dense.to(torch.float8_e5m2)]  # a legacy file cannot hold these
    return _in_both_formats([dense.to_sparse(), dense.to_sparse_csr(), quantized]), torch.load(_saved(newer))


def saved_storages() -> Any:
    tensor = torch.arange(3, dtype=torch.int16)
    storages = [tensor.storage(), tensor.clone().untyped_storage(), torch.UntypedStorage(0)]
    return [torch.load(_saved(storage), weights_only=False) for storage in storages]


def saved_meta_tensors() -> Any:
    values = [torch.empty(2, 3, device="meta").t(), torch.nn.Linear(2, 3, device="meta")]
    return _in_both_formats(values, weights_only=False)


def saved_meta_storages() -> Any:
    tensor = torch.empty(2, 3, device="meta")
    with torch.serialization.skip_data():
        return [len(_saved(each).getvalue()) for each in (tensor.untyped_storage(), tensor.storage())]


def meta_storage_has_no_data_to_save() -> Any:
    return attempt(_saved, torch.UntypedStorage(3, device="meta"))


def saved_fake_tensors() -> Any:
    with replacements.fake_mode():
        weights = torch.nn.Linear(2, 3).state_dict()
    with torch.serialization.skip_data(materialize_fake_tensors=True):
        file = _saved(weights)
    return len(file.getvalue()), torch.load(file, "meta")


def load_as_fake_tensors() -> Any:
    torch.save(torch.nn.Linear(2, 3).state_dict(), "saved.pt")
    with replacements.fake_mode():
        return torch.load("saved.pt"), torch.load("saved.pt", "cpu")


def skipped_data() -> Any:
    """The setting belongs to one thread, and ends with its block."""
    with torch.serialization.skip_data(), ThreadPoolExecutor(1) as pool:
        empty, whole = _saved(_checkpoint()), pool.submit(_saved, _checkpoint()).result()
    return len(empty.getvalue()), torch.load(empty, "meta"), torch.load(whole), torch.load(_saved(_checkpoint()))


def saving_in_threads() -> Any:
    """Each thread is inside `torch.save` while the others are."""
    together = threading.Barrier(3, timeout=30)

    class Waiting:
        def __reduce__(self) -> Any:
            together.wait()
            return int, ()

    with ThreadPoolExecutor(3) as pool:
        files = pool.map(lambda size: _saved([torch.ones(size), Waiting(), torch.zeros(size)]), (1, 2, 3))
        return [torch.load(file, weights_only=False) for file in files]


def kinds_of_file() -> Any:
    class Location(os.PathLike[str]):
        def __fspath__(self) -> str:
            return "saved.pt"

    torch.serialization.save(_checkpoint(), Location())
    files: list[Any] = ["saved.pt", Path("saved.pt"), Location()]
    by_name = [torch.load(file, mmap=mapped) for file in files for mapped in (False, True)]
    with open("several.pt", "w+b") as file:
        file.write(b"header" + _legacy(torch.ones(1)).getvalue() + _legacy(torch.zeros(2)).getvalue())
        file.seek(len(b"header"))
        return by_name, torch.load(file), torch.load(file, "cpu", weights_only=False)


def mapping_by_default() -> Any:
    torch.save(_checkpoint(), "saved.pt")
    with config.patch({"load.mmap": True, "load.calculate_storage_offsets": True}):
        return torch.load("saved.pt"), attempt(torch.load, _saved(1)), torch.load(_saved(1), mmap=False)


def refused_calls() -> Any:
    tensor = torch.ones(2)
    Path("legacy.pt").write_bytes(_legacy(tensor).getvalue())
    return {
        "two dtypes on one storage": attempt(_saved, [tensor, tensor.view(torch.int32)]),
        "no file": attempt(torch.load, "missing.pt"),
        "empty file": attempt(torch.load, io.BytesIO()),
        "half a file": attempt(torch.load, io.BytesIO(_saved(tensor).getvalue()[:200])),
        "mapped buffer": attempt(torch.load, _saved(tensor), mmap=True),
        "mapped legacy file": attempt(torch.load, "legacy.pt", mmap=True),
        "pickle module": attempt(torch.load, _saved(tensor), pickle_module=pickle, weights_only=True),
        "unknown location": attempt(torch.load, _saved(tensor), "nowhere", weights_only=False),
    }


def allowed_classes() -> Any:
    refused = [attempt(torch.load, save(Fraction(1, 2))) for save in (_saved, _legacy)]
    with torch.serialization.safe_globals([Fraction]):
        allowed = _in_both_formats(Fraction(1, 2))
    return refused, allowed, torch.serialization.get_unsafe_globals_in_checkpoint(_saved(Fraction(1, 2)))


def variables_that_force_weights_only() -> Any:
    on, off = "TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"
    answers = {}
    for variables in ({on: "1"}, {off: "yes"}, {on: "true", off: "1"}, {on: "0"}):
        with environment(**variables):
            choices = (None, True, False)
            answers[str(variables)] = [attempt(torch.load, _saved(Fraction(1)), weights_only=each) for each in choices]
    return answers


def warning_that_weights_only_is_off() -> Any:
    with environment(TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"):
        return warned(torch.load, _saved(1))


def own_pickle_module() -> Any:
    used = []

    class Pickler(pickle.Pickler):
        def dump(self, value: Any) -> None:
            used.append("dump")
            super().dump(value)

    class Unpickler(pickle.Unpickler):
        def __init__(self, file: Any, **options: Any) -> None:
            used.append(str(options))
            super().__init__(file, **options)

    module = types.SimpleNamespace(**{**vars(pickle), "Pickler": Pickler, "Unpickler": Unpickler})
    return torch.load(_saved(torch.ones(1), pickle_module=module), pickle_module=module, encoding="latin1"), used


def _affine(x: torch.Tensor) -> torch.Tensor:
    return 2 * x + 1


def torchscript_archive() -> Any:
    torch.jit.save(torch.jit.trace(_affine, torch.ones(1)), "traced.pt")
    return torch.load("traced.pt", "cpu", weights_only=False)(torch.ones(2)), attempt(torch.load, "traced.pt")


def _saves(x: torch.Tensor) -> torch.Tensor:
    torch.save(x, "scripted.pt")
    return x


def save_in_torchscript() -> Any:
    """TorchScript knows `torch.save` by its identity."""
    torch.jit.script(_saves)(torch.ones(2))
    return torch.load("scripted.pt", weights_only=False)


def safetensors_file() -> Any:
    from safetensors.torch import load_file, save_file

    save_file({"weight": torch.arange(6.0).view(2, 3), "step": torch.tensor(3)}, "saved.safetensors")
    return load_file("saved.safetensors")


def safetensors_through_torch_load() -> Any:
    safetensors_file()
    return [attempt(torch.load, "saved.safetensors", where) for where in (None, "cpu", {"cpu": "cpu"})]


def deep_copies() -> Any:
    copied = copy.deepcopy(_checkpoint())
    copied["base"].zero_()
    return copied, copy.deepcopy(torch.arange(3).storage()), pickle.loads(pickle.dumps(torch.arange(3)[1:]))


def deep_copies_of_meta_and_fake_tensors() -> Any:
    with replacements.fake_mode():
        fake = copy.deepcopy(torch.nn.Linear(2, 3))
    return fake, copy.deepcopy(torch.nn.Linear(2, 3, device="meta"))


def deep_copy_of_a_meta_storage() -> Any:
    return copy.deepcopy(torch.empty(3, device="meta").storage())


def storages_on_the_host() -> Any:
    storage = torch.arange(3, dtype=torch.uint8).untyped_storage()
    return storage.cpu() is storage, storage.clone(), attempt(torch.UntypedStorage(3, device="meta").cpu)
