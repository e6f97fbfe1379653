"""Reading options, refusing bad ones, and staying out of other people's runs."""

import importlib.util
import os

import pytest

from pytest_npu import npu_settings


@pytest.fixture
def settings(pytester):
    return lambda *arguments: npu_settings(pytester.parseconfig(*arguments))


def test_lists_take_commas_spaces_repeats_and_any_case(settings):
    read = settings(
        "--npu-dtype=FP16, bf16 half",
        "--npu-dtype=torch.Int64",
        "--npu-backend=Default\uff0cMLIR",
        "--npu-cards=6, 0 2 - 3",
    )
    assert read.dtypes == ("float16", "bfloat16", "int64")
    assert read.backends == ("triton", "mlir")
    assert read.cards == (0, 2, 3, 6)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", "[pytest]\nnpu_seed = 7\nnpu_backend =\n  ascendc\n  dvm\nnpu_resume = true\nnpu_level = full"),
        ("pytest.ini", "[pytest]\r\nnpu_seed = 7\r\nnpu_backend = ascendc, dvm\r\nnpu_resume = Yes\r\n"),
        (
            "pyproject.toml",
            '[tool.pytest.ini_options]\nnpu_seed = 7\nnpu_backend = ["ascendc", "dvm"]\nnpu_resume = true',
        ),
        pytest.param(
            "pyproject.toml",
            '[tool.pytest]\nnpu_seed = 7\nnpu_backend = ["ascendc", "dvm"]\nnpu_resume = true',
            marks=pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest reads this table from 9.0 on"),
        ),
    ],
)
def test_each_option_is_an_ini_key_that_the_command_line_replaces(pytester, settings, name, text):
    (pytester.path / name).write_text(text)
    read = settings("--npu-level=Standard")
    assert (read.seed, read.backends, read.resume, read.level) == (7, ("ascendc", "dvm"), True, "standard")
    assert settings("-o", "npu_seed=8").seed == 8


@pytest.mark.parametrize(
    ("argument", "said"),
    [
        ("--npu-level=smok", "Did you mean 'smoke'\\? Valid: smoke, standard, full"),
        ("--npu-dtype=flaot16", "Did you mean 'float16'"),
        ("--npu-target=asend", "Did you mean 'ascend'"),
        ("--npu-precision=l3", "Valid: default, l0"),
        ("--npu-backend=,", "the list is empty"),
        ("--npu-cards=3-1", "rising range"),
        ("--npu-cards=a", "neither a card"),
        ("--npu-cards=0-99999999999", "neither a card"),
        ("--npu-shard=0/2", "I from 1 to N"),
        ("--npu-shard=3/2", "I from 1 to N"),
        ("--npu-budget=20", "with its unit"),
        ("--npu-budget=0m", "a time above 0"),
        ("--npu-timeout=nan", "number of seconds"),
        ("--npu-seed=-1", "whole number from 0"),
        ("--npu-workers-per-card=0", "from 1 or auto"),
        ("--npu-sim-memory=lots", "not a size"),
        ("--npu-sim-fault=wrong-eagre", "Did you mean 'wrong-eager'"),
        ("--npu-report=", "the path is empty"),
    ],
)
def test_a_bad_value_names_its_option_and_the_cause(settings, argument, said):
    with pytest.raises(pytest.UsageError, match=f"{argument.partition('=')[0]}: .*{said}"):
        settings(argument)


@pytest.mark.parametrize(
    ("arguments", "env", "said"),
    [
        (["--npu-backend=ascend-c"], {}, "unknown backend 'ascend-c'. Did you mean 'ascendc'?"),
        (["--npu-backend=ascendc,triton", "-n0"], {}, "ascendc and triton cannot share a process"),
        (["--npu-target=cpu", "--npu-backend=ascendc"], {}, "the cpu target has no 'ascendc' backend"),
        (["--npu-target=cpu", "--npu-sim-cards=3"], {}, "but the target is cpu"),
        (["--npu-seed=1"], {"CI": "true"}, "must pass --npu-target=sim"),
        (["--npu-cards=0,5"], {}, "there is no card 5. The visible cards are 0, 1"),
        (["--npu-cards=0"], {"ASCEND_RT_VISIBLE_DEVICES": "1"}, "are 1 (ASCEND_RT_VISIBLE_DEVICES=1)"),
        (["--npu-target=sim"], {"ASCEND_RT_VISIBLE_DEVICES": "1,0"}, "hides every card"),
        (["--npu-target=sim", "-n5"], {}, "can take 2. Ask for fewer, or pass --npu-workers-per-card=3"),
        (["--npu-sim-cards=99"], {}, "1 to 16 cards"),
        (["--npu-report=test_it.py/inside"], {}, "--npu-report: cannot write to"),
        (["--npu-expect=missing.toml"], {}, "missing.toml"),
        (["--npu-target=sim", "--dist=each"], {}, "--dist=each"),
        (["--npu-target=sim", "--dist=load", "--tx=popen", "--npu-sim-fault=crash:no_such_op"], {}, "no_such_op"),
        (["--npu-target=cpu", "test_mistyped.py"], {}, "test_mistyped.py"),
        (["--npu-target=cuda"], {"CUDA_VISIBLE_DEVICES": ""}, "The cuda target is not usable"),
        (["--npu-target=ascend"], {"ASCEND_RT_VISIBLE_DEVICES": ""}, "The ascend target is not usable"),
    ],
)
def test_a_run_that_cannot_work_says_why_and_keeps_the_last_report(lab, arguments, env, said):
    lab.write("def test_it(npu_backend): ...")
    lab.write("earlier", "npu-report/results.jsonl")
    done = lab.pytest(*arguments, env=env)
    assert done.status == 4
    assert said in done.output
    assert "Traceback" not in done.output
    assert (done.report / "results.jsonl").read_text() == "earlier"


def test_an_unrelated_run_imports_no_torch_and_changes_nothing(lab):
    lab.write("""
        import sys
        def test_it(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("npu")
            assert not {"torch", "numpy", "psutil", "junitparser", "npu_sim"} & set(sys.modules)
            assert not hasattr(pytestconfig, "workerinput")
    """)
    done = lab.pytest("--junitxml=stock.xml")
    assert done.status == 0
    assert not done.report.exists()
    assert 'name="pytest"' in (lab.path / "stock.xml").read_text()


def test_fixtures_work_with_no_option_but_not_in_unpinned_workers(lab):
    lab.write("def test_it(npu_device): assert npu_device.type == 'npu'")
    assert lab.pytest().status == 0
    done = lab.pytest("-n1")
    assert done.status == 1
    assert "Add --npu-target=auto" in done.output
    assert not done.report.exists()


def test_doctor(lab):
    healthy = lab.pytest("--npu-doctor", "--npu-sim-cards=3", "--npu-sim-memory=1GB")
    assert healthy.status == 0
    assert "card 2: 1.0 GiB free of 1.0 GiB" in healthy.output
    assert "ascendc: ready" in healthy.output
    assert not healthy.report.exists()

    no_compiler = lab.pytest("--npu-doctor", "--npu-target=cpu", env={"CXX": "no-such-compiler"})
    assert no_compiler.status == 1
    assert "install g++" in no_compiler.output


@pytest.mark.skipif(importlib.util.find_spec("torch_npu") is not None, reason="needs a Python without torch_npu")
def test_doctor_on_a_machine_without_ascend(lab):
    done = lab.pytest("--npu-doctor", "--npu-target=ascend")
    assert done.status == 1
    assert "torch_npu is not installed" in done.output


def test_the_doctor_refuses_a_backend_that_nothing_knows(lab):
    done = lab.pytest("--npu-doctor", "--npu-target=cpu", "--npu-backend=aot_eager,ascend-c")
    assert done.status == 1
    assert done.output.count("PROBLEM") == 1
    assert "Did you mean 'ascendc'?" in done.output


def test_each_precision_that_the_option_takes_is_one_that_the_oracle_knows():
    from npu_conformance.oracle.ascend_standards import RATIOS
    from pytest_npu.settings import PRECISIONS

    assert set(PRECISIONS) == {"default", "mixed", *RATIOS}


@pytest.mark.parametrize("option", ["--npu-target=cpu", "--npu-doctor"])
def test_an_old_torch_stops_an_active_run_and_no_other(lab, option):
    lab.write("", "old/torch/__init__.py")
    lab.write("__version__ = '2.6.0+cpu'", "old/torch/version.py")
    lab.write("def test_x(): pass")
    old = {"PYTHONPATH": os.pathsep.join([str(lab.path / "old"), os.environ.get("PYTHONPATH", "")])}
    done = lab.pytest(option, env=old)
    assert done.status != 0
    assert "needs torch 2.7 or later" in done.output
    assert "has torch 2.6.0+cpu" in done.output
    assert lab.pytest(env=old).status == 0
