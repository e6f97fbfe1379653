"""The wheel's own code generators on the emulator: as released, and in a scratch copy with one line changed."""

import subprocess
import sys

import pytest
from stand_in import PINNED_VERSION, Mutation
from stand_in.mutations import mutated

from lab import Lab
from npu_emulator.setup.wheels import Torch, find_package

PROGRAMS = """
import pytest, torch
from torch.nn.functional import pad

def write_to_diagonal(x):
    y = x * 2
    y.diagonal().add_(1)
    return y * 3

RIGHT = {
    "pointwise": lambda x: x * x - x,
    "reduction": lambda x: x - x.sum(1, keepdim=True),
    "views": lambda x: x.T[1:4] * 2 + x[:3],
    "cat": lambda x: torch.cat([x * 2, x.exp()], 1),
}
WRONG = {
    "ascendc": {
        "write_to_diagonal": write_to_diagonal,
        "sum_on_the_other_axis": lambda x: x - x.sum(0).unsqueeze(1),
        "amax_on_the_other_axis": lambda x: x * x.amax(0).unsqueeze(1),
        "strides_of_a_fallback": lambda x: x.T[1::2] * 2 + x[:3],
        "slice_of_a_pad": lambda x: pad(x, (0, 2))[:, -3:-1] + 1,
        "write_to_a_pad": lambda x: pad(x, (0, 2))[:, :3].add_(1),
        "index_of_a_pad": lambda x: pad(x, (0, 2))[:, 0] + 1,
        "floor_division": lambda x: x // 3,
    },
    "triton": {
        "argmax_of_a_transpose": lambda x: (x - x[0, 1]).abs().t().argmin(),
        "integer_cumsum": lambda x: x.long().cumsum(0),
        "cast_to_int64": lambda x: x.int().to(torch.int64) * 100000,
        "alpha_after_a_view": lambda x: torch.add(x.view(36), x.sum(), alpha=3),
        "slice_of_a_pad": lambda x: pad(x, (0, 2))[:, -3:-1] + 0.5,
    },
}

@pytest.mark.parametrize("name", RIGHT)
def test_right(npu_compare, name):
    npu_compare(RIGHT[name], torch.randn(6, 6, requires_grad=True))

def test_right_for_each_length(npu_compare):
    compare = npu_compare.using(dynamic=True)
    for length in (5, 7, 130):
        compare(RIGHT["reduction"], torch.randn(3, length))

def test_right_with_a_constant(npu_compare):
    values = [float(at) for at in range(36)]
    npu_compare(lambda x: x * torch.tensor(values, device=x.device).view(6, 6), torch.randn(6, 6))

@pytest.mark.parametrize(("npu_backend", "name"), [(backend, name) for backend in WRONG for name in WRONG[backend]])
def test_wrong(npu_compare, npu_backend, name):
    with torch.no_grad():
        npu_compare(WRONG[npu_backend][name], torch.randn(6, 6))

@pytest.fixture
def source_edit(monkeypatch):
    from torch_npu._inductor.codegen.triton import NPUIndexTritonKernel as Kernel
    original = Kernel.codegen_kernel
    return lambda edit: monkeypatch.setattr(Kernel, "codegen_kernel", lambda *a, **k: edit(original(*a, **k)))

@pytest.mark.npu_backends("triton")
def test_fallback(npu_compare, source_edit):
    source_edit(lambda source: 1 / 0)
    npu_compare(lambda x: x.exp() + 2, torch.randn(64))

@pytest.mark.npu_backends("triton")
def test_store_out_of_bounds(npu_compare, source_edit):
    source_edit(lambda source: source.replace("tl.store(out_ptr0 + ", "tl.store(out_ptr0 + 1 + "))
    npu_compare(lambda x: x.exp() + 3, torch.randn(64))

@pytest.mark.npu_backends("triton")
def test_result_depends_on_the_tiling(npu_compare, source_edit):
    source_edit(lambda source: source.replace("exp(tmp0)", "exp(tmp0) + tl.program_id(0)"))
    npu_compare(lambda x: x.exp() + 4, torch.randn(4096))

@pytest.mark.npu_backends("triton")
def test_cpp_wrapper(npu_compare):
    npu_compare.using(options={"cpp_wrapper": True})(lambda x: x.exp() + 5, torch.randn(64))
"""
SUBTRACT = """
import torch
def test_it(npu_compare):
    npu_compare(lambda x, y: x * y - x, *torch.randn(2, 8, 8))
"""
RAISES = {"index_of_a_pad", "floor_division"}
SUB_BECOMES_ADD = Mutation("_inductor/ascendc/asc_ops.py", 'Op("Sub")', 'Op("Add")')


@pytest.fixture(scope="module")
def programs(module_lab):
    module_lab.write(PROGRAMS)
    own_cache = {"TORCHINDUCTOR_CACHE_DIR": str(module_lab.path / "inductor"), "CI": "true"}
    return module_lab.pytest(
        "--npu-target=emulator", "--npu-backend=ascendc,triton", "--npu-max-reruns=0", env=own_cache
    )


def test_right_programs_pass_with_generated_kernels(programs):
    right = {name: each for name, each in programs.results.items() if name.startswith(("test_right", "test_preflight"))}
    assert len(right) == 14
    assert {name: each.message for name, each in right.items() if each.outcome != "pass" or not each.kernels} == {}


def test_npu_compare_flags_the_wheels_miscompilations(programs):
    wrong = {name: outcome for name, outcome in programs.outcomes.items() if name.startswith("test_wrong")}
    assert len(wrong) == 13
    raising = {name for name in wrong if name.rpartition("-")[2].removesuffix("]") in RAISES}
    assert wrong == {name: "error-compiled" if name in raising else "wrong-compiled" for name in wrong}


def test_both_tiling_routes_of_ascendc_were_taken(programs, module_lab):
    kernels = list(module_lab.path.glob("inductor/*/ascendc/**/kernel.so"))
    assert {"static_kernel" in kernel.parts for kernel in kernels} == {True, False}


def test_a_silent_fallback_is_reported_and_not_counted_as_the_backends(programs):
    result = programs.results["test_fallback[triton]"]
    assert (result.outcome, result.kernels, result.properties) == ("pass", 0, {"npu_fallback_kernels": "1"})
    for text in (programs.output, (programs.report / "index.html").read_text()):
        assert "code generator for 1 kernel in 1 test" in text


def test_a_wrapper_that_needs_canns_headers_is_skipped(programs):
    result = programs.results["test_cpp_wrapper[triton]"]
    assert result.outcome == "skipped"
    assert "cannot build a C++ wrapper" in result.message


@pytest.mark.parametrize(
    ("test", "said"),
    [
        ("test_store_out_of_bounds", "store of element 64"),
        ("test_result_depends_on_the_tiling", "depends on the tiling"),
    ],
)
def test_a_fault_planted_in_a_triton_kernel_is_found(programs, test, said):
    result = programs.results[f"{test}[triton]"]
    assert result.outcome == "error-compiled"
    assert said in result.message


@pytest.mark.parametrize(
    "variables",
    [
        {"NPU_EMULATOR_CANN": "9.0.0", "TORCHINDUCTOR_COMPILE_THREADS": "2", "TASK_QUEUE_ENABLE": "2"},
        {"NPU_EMULATOR_SOC": "Ascend950PR_9579", "TASK_QUEUE_ENABLE": "0"},
    ],
    ids=["parallel build before CANN 9.1", "A5"],
)
def test_other_routes_of_ascendc(lab, variables):
    lab.write(SUBTRACT)
    variables = {"TORCHINDUCTOR_CACHE_DIR": str(lab.path / "inductor"), **variables}
    done = lab.pytest("--npu-target=emulator", "--npu-backend=ascendc", "-n0", env=variables)
    assert (done.status, done.results["test_it[ascendc]"].kernels) == (0, 1)


@pytest.fixture(scope="module")
def release():
    return find_package(PINNED_VERSION, Torch.installed())


def test_one_changed_line_fails_with_the_releases_warm_cache(tmp_path, release):
    lab, scratch = Lab(tmp_path), mutated(release, [SUB_BECOMES_ADD])
    before = {path: path.stat().st_mtime_ns for path in scratch.parent.rglob("*")}
    lab.write(SUBTRACT)
    options = ("--npu-target=emulator", "--npu-backend=ascendc", "-n0")
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    assert lab.pytest(*options, env=cache).status == 0

    edited = lab.pytest(*options, f"--npu-wheel={scratch.parent}", env=cache)
    assert edited.outcomes["test_it[ascendc]"] == "wrong-compiled"
    assert len(list((tmp_path / "inductor").iterdir())) == 2
    script = edited.report / edited.results["test_it[ascendc]"].attachments[0]
    replayed = subprocess.run([sys.executable, script], env=lab.environment(), capture_output=True, text=True)
    assert (replayed.returncode, replayed.stdout[:10]) == (1, "output is "), replayed.stderr
    assert {path: path.stat().st_mtime_ns for path in scratch.parent.rglob("*")} == before


def test_a_script_gets_a_cache_for_each_wheel_inside_the_users_folder(lab, release):
    def cache_with(wheel):
        command = [
            sys.executable,
            "-m",
            "npu_emulator",
            f"--wheel={wheel}",
            "--",
            "printenv",
            "TORCHINDUCTOR_CACHE_DIR",
        ]
        return subprocess.check_output(command, env=lab.environment(TORCHINDUCTOR_CACHE_DIR="/mine"), text=True)

    released, edited = cache_with(release), cache_with(mutated(release, [SUB_BECOMES_ADD]))
    assert released == cache_with(release) != edited
    assert released.startswith("/mine/")
