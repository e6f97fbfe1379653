"""The routes by which an object is saved and comes back, and the check of one trip."""

import contextlib
import copy
import io
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from npu_conformance import CPU, Snapshot, require_same, round_trip, snapshot, storage_identity
from npu_conformance.strategies import Recipe


@dataclass(frozen=True)
class Location:
    """A kind of `map_location`. Its functions are given the card that it names."""

    argument: Callable[[torch.device], Any]
    # Where a tensor lands that was saved on the first device.
    destination: Callable[[torch.device, torch.device], torch.device]
    saved_on_host: bool = False


def _move_storages(card: torch.device) -> Callable[[Any, str], Any]:
    return lambda storage, tag: storage.to(device=card)


def _to_card(argument: Callable[[torch.device], Any], saved_on_host: bool = False) -> Location:
    return Location(argument, lambda saved, card: card, saved_on_host)


def _to_host(argument: Callable[[torch.device], Any]) -> Location:
    return Location(argument, lambda saved, card: CPU)


def _unmoved(argument: Any) -> Location:
    return Location(lambda card: argument, lambda saved, card: saved)


LOCATIONS = {
    "none": _unmoved(None),
    "string": _to_card(str),
    "device": _to_card(lambda card: card),
    "bare_string": _to_card(lambda card: card.type),
    "dict": _to_card(lambda card: dict.fromkeys(("cpu", f"{card.type}:0"), str(card))),
    "callable": _to_card(_move_storages),
    "unmatched_dict": _unmoved({"xla:0": "cpu"}),
    "declining_callable": _unmoved(lambda storage, tag: None),
    "cpu_string": _to_host(lambda card: "cpu"),
    "cpu_device": _to_host(lambda card: CPU),
    "cpu_dict": _to_host(lambda card: {str(card): "cpu"}),
    "cpu_callable": _to_host(lambda card: lambda storage, tag: storage),
    "string_from_host": _to_card(str, saved_on_host=True),
    "dict_from_host": _to_card(lambda card: {"cpu": str(card)}, saved_on_host=True),
}

_HEADER = b"something else comes first"
MEDIA = ("buffer", "path", "pathlib", "file", "offset", "mmap")


@dataclass(frozen=True)
class File:
    """`torch.save`, then `torch.load`."""

    format: str = "zip"
    weights_only: bool = False
    location: str = "none"
    medium: str = "buffer"

    def __str__(self) -> str:
        return "-".join((self.format, "weights_only" if self.weights_only else "full", self.location, self.medium))

    def save(self, value: Any, file: Any) -> None:
        torch.save(value, file, _use_new_zipfile_serialization=self.format == "zip")

    def trip(self, value: Any, card: torch.device, folder: Path) -> Any:
        location = LOCATIONS[self.location].argument(card)
        with self._written(value, folder / "saved.pt") as file:
            return torch.load(file, location, weights_only=self.weights_only, mmap=self.medium == "mmap")

    def stock_trip(self, value: Any) -> Any:
        with io.BytesIO() as buffer:
            self.save(value, buffer)
            buffer.seek(0)
            # torch_npu replaces torch.load, but leaves this name alone.
            return torch.serialization.load(buffer, weights_only=self.weights_only)

    @contextlib.contextmanager
    def _written(self, value: Any, path: Path) -> Iterator[Any]:
        path.unlink(missing_ok=True)  # an earlier example may still have it mapped
        if self.medium in ("path", "pathlib", "mmap"):
            named = path if self.medium == "pathlib" else str(path)
            self.save(value, named)
            yield named
            return
        with io.BytesIO() if self.medium == "buffer" else path.open("w+b") as file:
            start = file.write(_HEADER) if self.medium == "offset" else 0
            self.save(value, file)
            file.seek(start)
            yield file


@dataclass(frozen=True)
class InMemory:
    """A route with no file and no `map_location`."""

    name: str
    function: Callable[[Any], Any]
    weights_only = False
    location = "none"

    def __str__(self) -> str:
        return self.name

    def trip(self, value: Any, card: torch.device, folder: Path) -> Any:
        return self.function(value)

    def stock_trip(self, value: Any) -> Any:
        return self.function(value)


Route = File | InMemory
PICKLE = InMemory("pickle", lambda value: pickle.loads(pickle.dumps(value)))
DEEPCOPY = InMemory("deepcopy", copy.deepcopy)


def expected_after(route: Route, recipe: Recipe, saved: Snapshot, card: torch.device) -> Snapshot:
    """What stock PyTorch returns for the same object on the host, with each tensor where the route should put it."""
    expected = snapshot(route.stock_trip(recipe.build(CPU)))
    for path, facts in expected.items():
        if "device" in facts:
            facts["device"] = str(LOCATIONS[route.location].destination(torch.device(saved[path]["device"]), card))
    return expected


def check_trip(route: Route, recipe: Recipe, home: torch.device, card: torch.device, folder: Path) -> None:
    """Save from `home`. `card` is the one that the route's `map_location` names."""
    original = recipe.build(CPU if LOCATIONS[route.location].saved_on_host else home)
    before = snapshot(original)
    returned = route.trip(original, card, folder)
    require_same(snapshot(original), before, "the original, after the trip")
    require_same(snapshot(returned), expected_after(route, recipe, before, card), f"after {route}")
    assert not _storages(original) & _storages(returned), "the copy shares memory with the original"


def _storages(value: Any) -> set[tuple[torch.device, int] | None]:
    return {storage_identity(part) for _, part in round_trip.parts(value) if isinstance(part, torch.Tensor)} - {None}
