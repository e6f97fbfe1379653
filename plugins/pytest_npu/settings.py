"""The options of one run, checked and in their final form."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pytest

from npu_conformance.dtypes import dtype_name
from npu_conformance.errors import unknown_choice
from npu_conformance.utils.byte_sizes import parse_size
from npu_reports.names import LEVELS, PRECISIONS, TARGETS, backend_name
from pytest_npu import options

_HIGHEST_CARD = 1023

T = TypeVar("T")
D = TypeVar("D")


@dataclass(frozen=True)
class Settings:
    """The --npu-* options. `npu_settings(config)` returns them, and they do not change during a run."""

    target: str
    backends: tuple[str, ...]
    dtypes: tuple[str, ...]  # empty if the run is not narrowed
    level: str
    seed: int
    precision: str
    pack: int | None
    search: float
    cards: tuple[int, ...]  # empty for every visible card
    workers_per_card: int | None  # None for auto
    timeout: float
    max_reruns: int | None
    shard: tuple[int, int] | None
    durations_from: Path | None
    resume: bool
    expect: tuple[Path, ...]
    report: Path
    junit_properties: bool
    progress: float
    upstream: bool
    default_device: bool
    simulator: dict[str, Any]  # only what was given, as keywords for the simulator or the emulator
    shipped_expectations: bool = True
    calls: tuple[Path, ...] = ()
    budget: float = 0  # seconds; 0 for none

    def reaches(self, level: str) -> bool:
        return LEVELS.index(self.level) >= LEVELS.index(level)


_SETTINGS = pytest.StashKey[Settings]()


def npu_settings(config: pytest.Config) -> Settings:
    if _SETTINGS not in config.stash:
        config.stash[_SETTINGS] = _read(_Reader(config))
    return config.stash[_SETTINGS]


def chosen_machine(config: pytest.Config) -> tuple[str, dict[str, Any]]:
    """`Settings.target` and `Settings.simulator`, which are needed before conftest files are loaded."""
    read = _Reader(config)
    shape = {
        "wheel": read.version_or_path("wheel"),
        "chip": read.one("sim-chip", str, None),
        "cards": read.one("sim-cards", _whole_number(1), None),
        "memory": read.one("sim-memory", parse_size, None),
        "faults": read.many("sim-fault", _fault) or None,
    }
    target = read.one("target", choice("target", ("auto", *TARGETS)), "auto")
    return target, {name: value for name, value in shape.items() if value is not None}


def _read(read: _Reader) -> Settings:
    target, simulator = chosen_machine(read.config)
    return Settings(
        target=target,
        backends=read.many("backend", backend_name) or ("inductor",),
        dtypes=read.many("dtype", dtype_name),
        level=read.one("level", choice("level", LEVELS), "smoke"),
        seed=read.one("seed", _whole_number(0), 0),
        precision=read.one("precision", choice("precision", PRECISIONS), "default"),
        pack=read.one("pack", _whole_number(1), None),
        search=read.one("search", seconds, 600.0),
        cards=tuple(sorted({card for span in read.many("cards", _card_span) for card in span})),
        workers_per_card=read.one("workers-per-card", _number_or_auto, 1),
        timeout=read.one("timeout", seconds, 600.0),
        max_reruns=read.one("max-reruns", _whole_number(0), None),
        shard=read.one("shard", _shard, None),
        durations_from=(read.paths("durations-from") or (None,))[-1],
        resume=options.flag(read.config, "resume"),
        expect=read.paths("expect"),
        report=(read.paths("report") or (read.config.invocation_params.dir / "npu-report",))[-1],
        junit_properties=options.flag(read.config, "junit-properties"),
        progress=read.one("progress", seconds, 60.0),
        upstream=options.flag(read.config, "upstream") or options.flag(read.config, "default-device"),
        default_device=options.flag(read.config, "default-device"),
        simulator=simulator,
        shipped_expectations=not options.flag(read.config, "no-shipped-expectations"),
        calls=read.paths("calls"),
        budget=read.one("budget", _time_span, 0),
    )


@dataclass
class _Reader:
    """The command line replaces the configuration file."""

    config: pytest.Config

    def one(self, name: str, parse: Callable[[str], T], default: D) -> T | D:
        texts = self._texts(name)
        return self._parse(name, parse, texts[-1].strip()) if texts else default

    def many(self, name: str, parse: Callable[[str], T]) -> tuple[T, ...]:
        texts = self._texts(name)
        # Also the full-width and enumeration commas of a Chinese keyboard.
        words = re.findall(r"[^\s,\uff0c\u3001]+", re.sub(r"(?<=\d)\s*-\s*(?=\d)", "-", " ".join(texts)))
        if texts and not words:
            raise pytest.UsageError(f"{self._source(name)}: the list is empty")
        return tuple(dict.fromkeys(self._parse(name, parse, word) for word in words))

    def paths(self, name: str) -> tuple[Path, ...]:
        base, texts = self.config.invocation_params.dir, options.from_command_line(self.config, name)
        if not texts:
            base = self.config.inipath.parent if self.config.inipath else base
            texts = [line.strip() for text in self._texts(name) for line in text.splitlines() if line.strip()]
        if not all(texts):
            raise pytest.UsageError(f"{self._source(name)}: the path is empty")
        return tuple(base / Path(text).expanduser() for text in texts)

    def version_or_path(self, name: str) -> str | None:
        path, text = (self.paths(name) or (None,))[-1], self.one(name, str, "")
        if path is None:
            return None
        return text if re.fullmatch(r"v?\d+\.\d[\w.+]*(?<!\.whl)", text) and not path.exists() else str(path)

    def _texts(self, name: str) -> list[str]:
        return options.from_command_line(self.config, name) or options.from_ini(self.config, name)

    def _source(self, name: str) -> str:
        return f"--npu-{name}" if options.from_command_line(self.config, name) else options.key(name)

    def _parse(self, name: str, parse: Callable[[str], T], text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise pytest.UsageError(f"{self._source(name)}: {error}") from error


def choice(what: str, valid: Sequence[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in valid:
            raise ValueError(unknown_choice(what, text, valid))
        return text.lower()

    return parse


def seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError(f"expected a number of seconds, 0 or more, but got {text!r}")
    return value


def _time_span(text: str) -> float:
    match = re.fullmatch(r"(?:(\d*\.?\d+) *h)? *(?:(\d*\.?\d+) *m(?:in)?)? *(?:(\d*\.?\d+) *s)?", text.lower())
    parts = zip(match.groups("0"), (3600, 60, 1), strict=True) if match else ()
    if not (total := sum(float(number) * unit for number, unit in parts)):
        raise ValueError(f"expected a time above 0 with its unit, such as 90s, 20m or 1h30m, but got {text!r}")
    return total


def _whole_number(least: int, alternative: str = "") -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ValueError(f"expected a whole number from {least}{alternative}, but got {text!r}")
        return int(text)

    return parse


def _number_or_auto(text: str) -> int | None:
    return None if text.lower() == "auto" else _whole_number(1, " or auto")(text)


def _card_span(text: str) -> range:
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not match or not int(match[1]) <= int(match[2] or match[1]) <= _HIGHEST_CARD:
        raise ValueError(f"{text!r} is neither a card's number nor a rising range of them: write 0,2,4-7")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)\s*/\s*(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"expected I/N with I from 1 to N, such as 2/8, but got {text!r}")
    return int(match[1]), int(match[2])


def _fault(text: str) -> str:
    from npu_conformance.targets.sim import parse_fault

    return parse_fault(text)
