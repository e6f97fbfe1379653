"""How a run describes itself: its environment, and the command that repeats one of its tests."""

import datetime
import hashlib
import os
import platform
import shlex
from pathlib import Path

import pytest

from npu_conformance.targets.base import EAGER_ONLY
from npu_reports.records import NO_SHIPPED_EXPECTATIONS, RunInfo
from pytest_npu.collection.item_info import ItemInfo
from pytest_npu.machines.machine import MachineInfo
from pytest_npu.settings import Settings


def describe_run(settings: Settings, hosts: list[MachineInfo]) -> RunInfo:
    first, *others = map(_machine, hosts)
    for host, machine in zip(hosts[1:], others, strict=True):
        if differing := [
            f"{key} {machine.get(key)}, not {first.get(key)}" for key in first if machine.get(key) != first[key]
        ]:
            raise pytest.UsageError(f"The hosts of one run must agree, but {host.name} has {'; '.join(differing)}.")
    chosen = {"backend": ",".join(settings.backends), "level": settings.level, "seed": str(settings.seed)}
    return RunInfo(
        environment={**first, **chosen, "precision": settings.precision, "python": platform.python_version()},
        stand_in=hosts[0].survey.stand_in,
        configuration={
            "dtype": ",".join(settings.dtypes) or "all",
            **_search_options(settings),
            **_simulator_options(settings),
            **({"calls": ",".join(map(_name_and_digest, settings.calls))} if settings.calls else {}),
            # Not the wheel's path: that may differ between hosts, and stays the same when a file is edited.
            **({"wheel": hosts[0].survey.fingerprint} if hosts[0].target == "emulator" else {}),
            **dict.fromkeys(_flags(settings), "on"),
        },
        shard=settings.shard,
        started=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        host=",".join(dict.fromkeys(host.name for host in hosts)),
    )


def rerun_command(test: ItemInfo, settings: Settings, info: RunInfo, here: Path) -> str:
    options = {"target": info.environment["target"]}
    if test.backend or EAGER_ONLY in settings.backends:
        options["backend"] = test.backend or EAGER_ONLY
    if settings.dtypes:  # a property test has no dtype of its own, and draws from these
        options["dtype"] = test.dtype or ",".join(settings.dtypes)
    options |= {"level": settings.level, "seed": str(settings.seed)}
    if settings.precision != "default":
        options["precision"] = settings.precision
    options |= _search_options(settings) | _simulator_options(settings)
    if "wheel" in settings.simulator:
        options["wheel"] = settings.simulator["wheel"]
    # A folder of its own, or a rerun of one failure would replace the report of the whole run.
    inside = settings.report if settings.report.name == "rerun" else settings.report / "rerun"
    options["report"] = os.path.relpath(inside, here) if inside.is_relative_to(here) else str(inside)
    words = [*_flags(settings), *(f"{name}={value}" for name, value in options.items())]
    words += [f"calls={path}" for path in settings.calls if test.suite == "calls"]
    return " ".join(["pytest", test.selector, *(shlex.quote(f"--npu-{word}") for word in words)])


def _name_and_digest(path: Path) -> str:
    return f"{path.name}@{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}"


def _flags(settings: Settings) -> list[str]:
    flags = {
        "upstream": settings.upstream,
        "default-device": settings.default_device,
        NO_SHIPPED_EXPECTATIONS: not settings.shipped_expectations,
    }
    return [name for name, is_set in flags.items() if is_set]


def _search_options(settings: Settings) -> dict[str, str]:
    options = {"pack": str(settings.pack)} if settings.pack else {}
    return options | ({"search": f"{settings.search:g}"} if settings.level == "full" else {})


def _machine(host: MachineInfo) -> dict[str, str]:
    versions = {"torch": "none", "torch_npu": "none", "cann": "none", **host.survey.versions}
    return {"target": host.target, "chip": host.survey.chip, **versions}


def _simulator_options(settings: Settings) -> dict[str, str]:
    given = settings.simulator
    texts = {
        "sim-chip": given.get("chip"),
        "sim-cards": given.get("cards"),
        "sim-memory": given.get("memory"),
        "sim-fault": ",".join(given.get("faults", ())),
    }
    return {name: str(text) for name, text in texts.items() if text}
