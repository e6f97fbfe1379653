"""torch_npu's tools for looking into a graph: printing and saving its tensors, and dumping its tasks."""

import io
import itertools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor

from npu_conformance import CPU, Target, graph_capture
from npu_suites.helpers.compiling import Compile
from npu_suites.helpers.graphs.exact import Numbers, on_host, require_equal
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.graphs, standard]

_SECONDS_FOR_A_CALLBACK = 5
VIEWS: dict[str, Callable[[Tensor], Tensor]] = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.t(),
    "stepped": lambda x: x[1:, ::2],
    "expanded": lambda x: x[:1].expand(3, -1),
    "0d": lambda x: x[1, 1],
    "empty": lambda x: x[:0],
    "int64": lambda x: x.long(),
    "bfloat16": lambda x: x.bfloat16(),
}
WAYS = ["cpu", "eager", "captured"]


def run(target: Target, device: torch.device, way: str, function: Callable[[Tensor], Any]) -> Tensor:
    """Calls the function once, or replays it once with other values than it captured. Returns those values."""
    numbers = Numbers(CPU if way == "cpu" else device)
    x = numbers()
    if way == "captured":
        graph = target.module.NPUGraph()
        with target.module.graph(graph):
            function(x)
        x.copy_(numbers())
        graph.replay()
    else:
        function(x)
    target.module.synchronize()
    return x.cpu()


def wait_for(condition: Callable[[], Any]) -> None:
    """The card asks for the callback, and Python runs it a little later."""
    deadline = time.monotonic() + _SECONDS_FOR_A_CALLBACK
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)


def saved(folder: Path, count: int = 1) -> dict[str, Any]:
    wait_for(lambda: len(list(folder.iterdir())) >= count)
    return {file.name: torch.load(file) for file in sorted(folder.iterdir())}


# Printing and saving


@pytest.fixture
def save(npu_target: Target) -> Any:
    return graph_capture.torch_npu_name(npu_target, ":save_npugraph_tensor")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("view", VIEWS)
def test_print(npu_target: Target, npu_device: torch.device, capsys: Any, view: str, way: str) -> None:
    show, printed = graph_capture.torch_npu_name(npu_target, ":print_npugraph_tensor"), io.StringIO()
    name = "hidden" if view == "contiguous" else None
    expected = VIEWS[view](run(npu_target, npu_device, way, lambda x: show(VIEWS[view](x), tensor_name=name)))
    wait_for(lambda: printed.write(capsys.readouterr().out))
    text = printed.getvalue()
    assert text.startswith(f"hidden={expected}" if name else str(expected))
    assert text.count("tensor(") == 1


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("view", VIEWS)
def test_save(npu_target: Target, npu_device: torch.device, save: Any, tmp_path: Path, view: str, way: str) -> None:
    x = run(npu_target, npu_device, way, lambda x: save(VIEWS[view](x), save_path=str(tmp_path / "x.pt")))
    require_equal(list(saved(tmp_path).values()), [VIEWS[view](x)], "the saved tensor")


@pytest.mark.parametrize("way", WAYS)
def test_save_a_list(npu_target: Target, npu_device: torch.device, save: Any, tmp_path: Path, way: str) -> None:
    def views(x: Tensor) -> list[Tensor]:
        return [view(x) for view in VIEWS.values()]

    x = run(npu_target, npu_device, way, lambda x: save(views(x), save_path=str(tmp_path / "x.pt")))
    require_equal(list(saved(tmp_path).values()), [views(x)], "the saved list")


@pytest.mark.parametrize("overwrite", [False, True], ids=["numbered", "overwritten"])
@pytest.mark.parametrize("kind", ["tensor", "list"])
@pytest.mark.parametrize("way", WAYS)
def test_names_of_saved_files(
    npu_target: Target, npu_device: torch.device, save: Any, tmp_path: Path, way: str, kind: str, overwrite: bool
) -> None:
    def given(x: Tensor) -> Any:
        return [x] if kind == "list" else x

    def save_twice(x: Tensor) -> None:
        for value in (x, x + 1):
            save(given(value), save_path=str(tmp_path / "x"), overwrite=overwrite)

    x, stem = run(npu_target, npu_device, way, save_twice), "x" if way == "cpu" else f"x_device_{npu_device.index}"
    expected = {f"{stem}.pt": x + 1} if overwrite else {f"{stem}_0.pt": x, f"{stem}_1.pt": x + 1}
    time.sleep(0.05)  # the second callback may write the same file
    files = saved(tmp_path, len(expected))
    require_equal(files, {name: given(value) for name, value in expected.items()}, "the saved files")


def test_save_with_no_path(save: Any, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    save(x := Numbers()())
    require_equal(list(saved(tmp_path).values()), [x], "the saved tensor")


def test_save_refuses_bad_arguments(npu_device: torch.device, save: Any, tmp_path: Path) -> None:
    x = Numbers(npu_device)()
    with pytest.raises(ValueError, match="file name"):
        save(x, save_path=f"{tmp_path}/")
    with pytest.raises(ValueError, match="same device"):
        save([x, x.cpu()], save_path=str(tmp_path / "x.pt"))
    assert not list(tmp_path.iterdir())


def test_compiling_keeps_a_save_and_a_print(
    npu_device: torch.device, npu_compile: Compile, save: Any, tmp_path: Path, capsys: Any
) -> None:
    """Neither has a result, so a compiler could take them for dead code."""

    def function(x: Tensor) -> Tensor:
        torch.ops.npu.print_npugraph_tensor(x, tensor_name="input")
        torch.ops.npu.save_npugraph_tensor(x, save_path=paths[0])
        torch.ops.npu.save_npugraph_tensor.tensor_list([x, x], save_path=paths[1])
        return x + x

    x, paths = Numbers(npu_device)(), [str(tmp_path / name) for name in "ab"]
    npu_compile(function, fullgraph=True)(x)
    require_equal(list(saved(tmp_path, 2).values()), [x, [x, x]], "the saved tensors")
    assert f"input={on_host(x)}" in capsys.readouterr().out


# Dumps


def forked_graph(target: Target, x: Tensor) -> Any:
    npu = target.module
    graph, side = npu.NPUGraph(), npu.Stream()
    with npu.graph(graph):
        x.add_(1)
        side.wait_stream(npu.current_stream())
        with npu.stream(side):
            x.mul_(2)
        npu.current_stream().wait_stream(side)
    return graph


@pytest.mark.filterwarnings("ignore:.*debug_dump")
def test_dump(npu_target: Target, npu_device: torch.device, tmp_path: Path) -> None:
    graph_capture.torch_npu_name(npu_target, "npu:NPUGraph.debug_dump")
    x = torch.ones(4, device=npu_device)
    graph = forked_graph(npu_target, x)
    graph.debug_dump(str(tmp_path / "graph.json"))
    assert json.loads((tmp_path / "graph.json").read_text())
    graph.replay()
    assert x.tolist() == [4] * 4


@pytest.mark.filterwarnings("ignore:.*debug_dump")
def test_a_dump_comes_with_an_aligned_one(npu_target: Target, npu_device: torch.device, tmp_path: Path) -> None:
    """It has the same tasks. A graph with no capture dumps nothing, and does not align an older file."""
    graph_capture.torch_npu_name(npu_target, "npu._npugraph_utils")
    files = tmp_path / "graph.json", tmp_path / "graph.aligned.json"
    forked_graph(npu_target, torch.ones(4, device=npu_device)).debug_dump(str(files[0]))
    raw, aligned = ([task for task in json.loads(file.read_text()) if task["ph"] == "X"] for file in files)
    assert len(aligned) == len(raw)
    files[1].unlink()
    npu_target.module.NPUGraph().debug_dump(str(files[0]))
    assert not files[1].exists()


def test_alignment(npu_target: Target, tmp_path: Path) -> None:
    """Each stream keeps its order, and a wait ends no earlier than its record. Stream 3 continues stream 1."""
    align = graph_capture.torch_npu_name(npu_target, "npu._npugraph_utils:align_trace_json")
    streams = {
        1: [("Long_0a1b2c3d4e5f6", 9), ("EVENT_RECORD_7", 1), ("MEM_WAIT_VALUE_ab", 1), ("STREAM_ACTIVE", 1)],
        2: [("EVENT_WAIT_7", 1), ("EVENT_RESET_7", 5), ("Side", 4), ("MEM_WRITE_VALUE_ab", 1)],
        3: [("Last", 2), ("EVENT_RECORD_8", 1), ("EVENT_WAIT_8", 1)],
    }
    arguments = {"STREAM_ACTIVE": {"Active Stream Id": 3}}
    trace = [
        {"name": name, "ph": "X", "pid": 0, "tid": f"stream{stream}", "ts": 10 * place, "dur": duration}
        | {"args": {"Stream Id": stream, **arguments.get(name, {})}}
        for stream, tasks in streams.items()
        for place, (name, duration) in enumerate(tasks)
    ]
    (tmp_path / "raw.json").write_text(json.dumps(trace))
    align(tmp_path / "raw.json", tmp_path / "aligned.json")
    events = json.loads((tmp_path / "aligned.json").read_text())
    tasks = {task["name"]: task for task in sorted(events, key=lambda task: task["ts"]) if task["ph"] == "X"}
    ends = {name: round(task["ts"] + task["dur"], 6) for name, task in tasks.items()}
    for stream, expected in ((1, [("Long", 9), *streams[1][1:], *streams[3]]), (2, streams[2])):
        names = [name for name, task in tasks.items() if task["tid"] == f"stream{stream}"]
        assert names == [name for name, _ in expected]
        assert all(ends[first] <= tasks[second]["ts"] for first, second in itertools.pairwise(names))
    assert ends["EVENT_WAIT_7"] >= ends["EVENT_RECORD_7"]
    assert ends["MEM_WAIT_VALUE_ab"] >= ends["MEM_WRITE_VALUE_ab"]
    assert sorted(event["ph"] for event in events if event["ph"] in "sf") == [*"fffsss"]
    assert json.loads((tmp_path / "raw.json").read_text()) == trace
