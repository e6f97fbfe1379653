"""The command-line options. Each is also an ini key, with underscores."""

from typing import Any

import pytest

# name: (metavar, help). A metavar of None makes a flag.
OPTIONS: dict[str, tuple[str | None, str]] = {
    "target": ("NAME", "the device: ascend, emulator, sim, cuda, cpu, or auto (default: ascend if present, else sim)"),
    "backend": (
        "LIST",
        "compile backends: ascendc, triton, mlir, dvm, triton_experimental, one registered with torch.compile, "
        "or none for eager checks only (default: inductor)",
    ),
    "dtype": ("LIST", "test only these dtypes, such as fp16,bf16"),
    "level": ("NAME", "how much to run: smoke (default), standard or full"),
    "seed": ("N", "inputs depend on this and on the test's id alone (default: 0)"),
    "precision": ("NAME", "the oracle's policy: default, or Ascend's published l0, l1, l2 or mixed"),
    "pack": ("N", "how many cases share one compile (default: 32; 1 compiles each alone)"),
    "search": ("SECONDS", "how long the full level searches for miscompiled programs (default: 600)"),
    "calls": ("FILE", "replay these recorded operator calls in place of the shipped ones; may be repeated"),
    "cards": ("LIST", "the cards to use, such as 0,2,4-7 (default: every visible one)"),
    "workers-per-card": ("N", "how many workers may share a card: a number (default: 1) or auto"),
    "timeout": ("SECONDS", "the limit for one test (default: 600; 0 for none)"),
    "max-reruns": ("N", "how many failures may be rerun to tell flaky from real (default: 10 + 1%% of the tests)"),
    "shard": ("I/N", "run the I-th of N parts, counting from 1"),
    "budget": ("TIME", "run the most valuable tests that fit in this time, such as 20m, and say what was left out"),
    "durations-from": ("RUN", "start the tests first that took longest in this run (default: the report folder's)"),
    "resume": (None, "run only what the journal in the report folder lacks"),
    "expect": ("FILE", "known failures, flakes and skips; may be repeated"),
    "no-shipped-expectations": (None, "let the known defects of torch_npu and PyTorch fail like any other"),
    "report": ("DIR", "where the reports go (default: npu-report)"),
    "junit-properties": (None, "give each JUnit test case its properties, which Jenkins' xunit schema rejects"),
    "progress": ("SECONDS", "how often a progress line is printed (default: 60; 0 for never)"),
    "upstream": (None, "run PyTorch's own test files, unmodified, on the target"),
    "default-device": (None, "as --npu-upstream, with the target as the default device of tests that name none"),
    "doctor": (None, "print the environment and what is wrong with it, then exit"),
    "wheel": (
        "WHEEL",
        "the emulator's torch_npu: a version, a .whl file, or a folder that holds the package "
        "(default: the installed one, else the release for the installed torch)",
    ),
    "sim-chip": ("NAME", "the emulator's chip (default: Ascend910B4)"),
    "sim-cards": ("N", "how many cards the simulator or the emulator has (default: 2)"),
    "sim-memory": ("SIZE", "the memory of each of those cards (default: 4GB)"),
    "sim-fault": ("LIST", "plant faults in the simulator, such as wrong-eager:tanh"),
}


def key(name: str) -> str:
    return "npu_" + name.replace("-", "_")


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("npu", "conformance tests on Ascend NPUs")
    for name, (metavar, text) in OPTIONS.items():
        if metavar is None:
            group.addoption(f"--npu-{name}", action="store_true", help=text)
            parser.addini(key(name), text, type="bool", default=False)
        else:
            group.addoption(f"--npu-{name}", action="append", metavar=metavar, help=text)
            parser.addini(key(name), text.replace("%%", "%"), default="")


def _given(config: pytest.Config, name: str) -> Any:
    """Until the first conftest files have loaded, `config.option` has no value for it, and before pytest 9.1 no key."""
    return config.getoption(key(name), None) or getattr(config.known_args_namespace, key(name), None)


def from_command_line(config: pytest.Config, name: str) -> list[str]:
    return list(_given(config, name) or [])


def from_ini(config: pytest.Config, name: str) -> list[str]:
    """TOML gives numbers and lists where an ini file gives text, and pytest would refuse them as such."""
    from pytest_npu.pytest_internals import raw_ini_value

    value = raw_ini_value(config, key(name))
    return [str(item) for item in (value if isinstance(value, list) else [value]) if item not in (None, "")]


def flag(config: pytest.Config, name: str) -> bool:
    try:
        return bool(_given(config, name) or config.getini(key(name)))
    except (TypeError, ValueError) as error:
        raise pytest.UsageError(f"{key(name)}: expected true or false ({error})") from error


def is_set(config: pytest.Config, name: str) -> bool:
    if OPTIONS[name][0] is None:
        return flag(config, name)
    return bool(from_command_line(config, name) or from_ini(config, name))
