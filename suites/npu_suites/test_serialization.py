"""What is saved, pickled or copied comes back as stock PyTorch returns it: bits, dtype, device, layout, type, sharing.

An id names the route and then the payload. A file route reads format-loader-map_location-medium, where the loader is
`weights_only` or `full`.
"""

import gc
import io
import mmap
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest
import torch
from hypothesis import strategies as st

from npu_conformance import (
    CPU,
    Search,
    Target,
    formats,
    lazy_tensors,
    require_same,
    round_trip,
    run_fresh,
    snapshot,
    strategies,
)
from npu_conformance.strategies import Dense, Values
from npu_suites.helpers import properties
from npu_suites.helpers.levels import standard
from npu_suites.helpers.properties import UsableValues, private_formats_allowed
from npu_suites.helpers.serialization.payloads import PAYLOADS, REMADE
from npu_suites.helpers.serialization.routes import (
    DEEPCOPY,
    LOCATIONS,
    MEDIA,
    PICKLE,
    File,
    Route,
    check_trip,
    expected_after,
)

pytestmark = pytest.mark.serialization

FILES = [File(format, weights_only) for format in ("zip", "legacy") for weights_only in (True, False)]
ZIP, LEGACY = File("zip", weights_only=True), File("legacy", weights_only=False)
PLAIN_ROUTES: list[Route] = [*FILES, PICKLE, DEEPCOPY]
EVERY_PAYLOAD = {**PAYLOADS, **REMADE}
SMOKE = {
    "tensor": (
        "zip-full-none-buffer zip-full-cpu_string-buffer zip-full-none-offset legacy-full-none-buffer "
        "legacy-full-dict-buffer legacy-full-callable-buffer pickle"
    ),
    "checkpoint": "zip-weights_only-none-mmap legacy-weights_only-none-buffer",
    "module": "zip-full-string-buffer legacy-full-string-buffer",
    "shared": "zip-full-none-buffer deepcopy",
    "parameter": "zip-weights_only-none-buffer pickle",
}


def cross(routes: Iterable[Route], payloads: Iterable[str], smoke: bool = True) -> pytest.MarkDecorator:
    def marks(route: Route, payload: str) -> list[pytest.MarkDecorator]:
        return [] if smoke and str(route) in SMOKE.get(payload, "").split() else [standard]

    cases = [
        pytest.param(route, payload, id=f"{route}-{payload}", marks=marks(route, payload))
        for route in routes
        for payload in payloads
        if not (route.weights_only and EVERY_PAYLOAD[payload].holds_objects)
    ]
    return pytest.mark.parametrize(("route", "payload"), cases)


def files(locations: Iterable[str] = ("none",), media: Iterable[str] = ("buffer",)) -> list[File]:
    every = [File(file.format, file.weights_only, where, on) for file in FILES for where in locations for on in media]
    return [file for file in every if (file.format, file.medium) != ("legacy", "mmap")]  # PyTorch cannot map those


search, usable = properties.search, properties.usable  # fixtures


@pytest.fixture
def survives(search: Search, usable: UsableValues, npu_device: torch.device, tmp_path: Path) -> Callable[..., None]:
    def check(route: Route, payload: str, home: torch.device = npu_device, card: torch.device = npu_device) -> None:
        strategy, telling = EVERY_PAYLOAD[payload].examples(usable)
        search.for_all(strategy, partial(check_trip, route, home=home, card=card, folder=tmp_path), always=[telling])

    return check


@cross(files(LOCATIONS), PAYLOADS)
def test_load(survives: Callable[..., None], route: Route, payload: str) -> None:
    """Every kind of `map_location` puts tensors where it says, and changes nothing else."""
    survives(route, payload)


@cross([*files(media=MEDIA[1:]), *files(("string", "cpu_string"), ("mmap",))], ("tensor", "checkpoint"))
def test_medium(survives: Callable[..., None], route: Route, payload: str) -> None:
    """Paths, open files, a position inside a file and a mapping serve as well as a buffer."""
    survives(route, payload)


@cross([PICKLE, DEEPCOPY], PAYLOADS)
def test_copy(survives: Callable[..., None], route: Route, payload: str) -> None:
    """Inductor's caches pickle their constants, so a tensor that changes device here breaks compiled code too."""
    survives(route, payload)


@cross([ZIP, LEGACY, DEEPCOPY], REMADE)
def test_remade_tensor(survives: Callable[..., None], route: Route, payload: str) -> None:
    """A tensor need not have the shape or the dtype with which its storage was allocated."""
    survives(route, payload)


@pytest.mark.npu_cards(2)
@cross(files(("string", "device", "dict", "callable")), ("tensor", "checkpoint"), smoke=False)
def test_load_onto_another_card(
    survives: Callable[..., None], npu_devices: list[torch.device], route: Route, payload: str
) -> None:
    survives(route, payload, home=npu_devices[0], card=npu_devices[1])


@pytest.mark.npu_cards(2)
@cross(PLAIN_ROUTES, ("tensor", "checkpoint"), smoke=False)
def test_returns_to_a_card_that_is_not_current(
    survives: Callable[..., None], npu_target: Target, npu_devices: list[torch.device], route: Route, payload: str
) -> None:
    survives(route, payload, home=npu_devices[1])
    assert npu_target.module.current_device() == npu_devices[0].index


@standard
@pytest.mark.parametrize("route", [ZIP, LEGACY], ids=str)
@pytest.mark.parametrize("view", ["conj", "neg"])
def test_lazy_view(npu_device: torch.device, tmp_path: Path, view: str, route: Route) -> None:
    """The flag of a lazily conjugated or negated view travels with the device's own metadata."""
    lazy = lazy_tensors.VIEWS[view](Dense((2, 3), Values(torch.complex64)).build(npu_device))
    require_same(snapshot(route.trip(lazy, npu_device, tmp_path)), snapshot(lazy), f"after {route}")


LOAD_EACH = """
    import pickle
    from npu_conformance import snapshot

    def load(path):
        with open(path, "rb") as file:
            return pickle.load(file) if given["pickle"] else torch.load(file, **given["arguments"])

    answer([snapshot(load(path)) for path in given["paths"]])
"""


@standard
@pytest.mark.parametrize("route", [*FILES, PICKLE], ids=str)
def test_load_in_a_fresh_process(
    search: Search, usable: UsableValues, npu_target: Target, npu_device: torch.device, tmp_path: Path, route: Route
) -> None:
    """There the load is the first use of the device, and no cache or live tensor can stand in for the file."""
    strategy, telling = PAYLOADS["checkpoint"].examples(usable)
    expected = {}
    for index, recipe in enumerate(sorted([telling, *search.draw(strategy)], key=lambda recipe: len(repr(recipe)))):
        value, path = recipe.build(npu_device), tmp_path / f"{index}.pt"
        if isinstance(route, File):
            route.save(value, path)
        else:
            path.write_bytes(pickle.dumps(value))
        expected[str(path)] = recipe, expected_after(route, recipe, snapshot(value), npu_device)
    given = {"paths": list(expected), "pickle": route is PICKLE, "arguments": {"weights_only": route.weights_only}}
    for found, (recipe, wanted) in zip(run_fresh(npu_target, LOAD_EACH, given), expected.values(), strict=True):
        require_same(found, wanted, f"{recipe}, in a fresh process")


@standard
def test_load_where_there_is_no_device(npu_target: Target, npu_device: torch.device, tmp_path: Path) -> None:
    """A checkpoint can be read by PyTorch alone, on a machine with no card and no plugin."""
    recipe, paths = strategies.StateDict(strategies.Module(tied=True)), [tmp_path / "zip.pt", tmp_path / "legacy.pt"]
    for path in paths:
        File(path.stem).save(recipe.build(npu_device), path)
    given = {"paths": list(map(str, paths)), "pickle": False, "arguments": {"map_location": "cpu"}}
    alone = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "CUDA_VISIBLE_DEVICES": ""}
    loaded = run_fresh(npu_target, "    import torch" + LOAD_EACH, given, environment=alone, imports=False)
    for path, found in zip(paths, loaded, strict=True):
        require_same(found, snapshot(recipe.build(CPU)), f"{path.name}, with no device")


@pytest.fixture
def no_collections() -> Iterator[None]:
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("route", [ZIP, LEGACY, PICKLE, DEEPCOPY], ids=str)
def test_memory_is_free_afterwards(
    npu_target: Target, npu_device: torch.device, tmp_path: Path, no_collections: None, route: Route
) -> None:
    """Nothing holds on to what was saved or loaded, not even until the next garbage collection."""
    if npu_device == CPU:
        pytest.skip("PyTorch keeps no account of the host's memory")
    before = npu_target.memory_allocated(npu_device)
    route.trip({"weight": torch.ones(1 << 18, device=npu_device)}, npu_device, tmp_path)
    if torch.__version__ < "2.10":  # PyTorch's own torch.save leaves a reference cycle
        gc.collect()
    assert npu_target.memory_allocated(npu_device) <= before


@standard
@pytest.mark.parametrize("mapping", ["private", "shared"])
def test_writes_reach_a_mapped_file_only_if_it_is_shared(
    npu_device: torch.device, tmp_path: Path, mapping: str
) -> None:
    path = tmp_path / "saved.pt"
    torch.save(torch.zeros(4, device=npu_device), path)
    with torch.serialization.set_default_mmap_options(getattr(mmap, f"MAP_{mapping.upper()}")):
        torch.load(path, "cpu", mmap=True).fill_(1)
    assert torch.load(path, "cpu").tolist() == [float(mapping == "shared")] * 4


@standard
@pytest.mark.parametrize("route", FILES, ids=str)
def test_a_missing_card_is_a_runtime_error(npu_target: Target, npu_device: torch.device, route: File) -> None:
    """Programs catch this error to load onto the host instead."""
    if npu_device == CPU:
        pytest.skip("the host has no cards")
    buffer = io.BytesIO()
    route.save(torch.ones(2, device=npu_device), buffer)
    missing = {str(npu_device): f"{npu_device.type}:{npu_target.module.device_count()}"}
    with pytest.raises(RuntimeError, match="Attempting to deserialize"):
        torch.load(io.BytesIO(buffer.getvalue()), missing, weights_only=route.weights_only)


@pytest.mark.parametrize("format", ["zip", "legacy"])
def test_weights_only_refuses_other_objects(npu_device: torch.device, tmp_path: Path, format: str) -> None:
    with pytest.raises(pickle.UnpicklingError, match="Holder"):
        File(format, weights_only=True).trip(strategies.Holder([]), npu_device, tmp_path)


@pytest.fixture
def private_formats(npu_target: Target) -> Iterator[None]:
    with private_formats_allowed():
        yield


@standard
@pytest.mark.parametrize("route", [ZIP, File(location="cpu_string"), LEGACY, PICKLE, DEEPCOPY], ids=str)
@pytest.mark.parametrize("format", formats.FORMATS)
def test_private_format(
    private_formats: None,
    search: Search,
    usable: UsableValues,
    npu_device: torch.device,
    tmp_path: Path,
    format: str,
    route: Route,
) -> None:
    """A tiled and padded tensor keeps its values. torch_npu promises that a zip file keeps the format too."""

    def check(example: tuple[Dense, bool]) -> None:
        recipe, requires_grad = example
        tensor = formats.cast(recipe.build(npu_device), format).requires_grad_(requires_grad)
        assert formats.format_of(tensor) == format
        returned = route.trip(tensor, npu_device, tmp_path)
        expected = snapshot(recipe.build(CPU).requires_grad_(requires_grad))
        expected["it"]["device"] = str(LOCATIONS[route.location].destination(npu_device, npu_device))
        require_same(snapshot(returned), expected, f"after {route}")
        if route is ZIP:
            assert formats.format_of(returned) == format

    rank = formats.FORMATS[format][1]
    dtypes = usable.dtypes((torch.float16, torch.float32))
    first = Values(dtypes[0])
    recipes = st.builds(Dense, strategies.shapes(rank, rank, empty=False), usable.values(dtypes, ("ordinary",)))
    search.for_all(st.tuples(recipes, st.booleans()), check, always=[(Dense((17, 3, 2, 2, 2)[:rank], first), True)])


@standard
def test_private_format_in_a_fresh_process(
    private_formats: None, npu_target: Target, npu_device: torch.device, tmp_path: Path
) -> None:
    """There no operator has been compiled yet, and the chip's own default says whether such formats are allowed."""
    recipes = {name: Dense((17, 3, 2, 2, 2)[:rank]) for name, (_, rank) in formats.FORMATS.items()}
    path = tmp_path / "saved.pt"
    torch.save({name: formats.cast(recipe.build(npu_device), name) for name, recipe in recipes.items()}, path)
    [found] = run_fresh(npu_target, LOAD_EACH, {"paths": [str(path)], "pickle": False, "arguments": {}})
    expected = snapshot({name: recipe.build(npu_device) for name, recipe in recipes.items()})
    require_same(found, expected, "in a fresh process")


@standard
@pytest.mark.parametrize("requires_grad", [False, True], ids=["frozen", "requires_grad"])
def test_file_of_an_old_release(npu_device: torch.device, tmp_path: Path, requires_grad: bool) -> None:
    """What torch_npu wrote before 2.1 still loads onto the card."""
    if absence := formats.absence():
        pytest.skip(absence)
    tensor = Dense((2, 3)).build(CPU).requires_grad_(requires_grad)
    loaded: Any = ZIP.trip(formats.SavedByOldRelease(tensor), npu_device, tmp_path)
    assert (loaded.device, loaded.requires_grad) == (npu_device, requires_grad)
    assert torch.equal(round_trip.read(loaded), tensor)
