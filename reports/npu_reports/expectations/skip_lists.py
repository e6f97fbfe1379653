"""Reads the skip lists of Ascend and PyTorch. docs/upstream.md describes the formats and what their entries match."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npu_reports.errors import ReportError
from npu_reports.expectations.patterns import escape
from npu_reports.utils.files import read_text

_GENERIC = "PRIVATEUSE1"
_UNITTEST_NAME = re.compile(r"(?P<method>\w.*?)\s*\((?P<owner>[^()]+)\)")
_DTYPE = r"(?:bool|b?float\d\w*|u?int\d+|complex\d+)"
_DEVICE_SUFFIX = re.compile(rf"_(?P<device>npu|privateuse1|cpu|cuda|meta)(?P<dtypes>(?:_{_DTYPE})*)$")
_FORMATS = """These formats are known, and all are JSON:
  Ascend's .pytorch-disabled-tests.json    {"test_x (__main__.Class)": [reason, [tag]]}
  Ascend's disabled_testcases.json         {"file.py::Class::test_x": {"reason": ...}}
  Ascend's pr_skip_list.jsonl              lines of {"nodeid": ...}
  PyTorch's .pytorch-disabled-tests.json   {"test_x (__main__.Class)": [link, [platform]]}
  PyTorch's disabled-tests-condensed.json  {"test_x (__main__.Class)": [number, link, [platform]]}"""
# PyTorch disables a test only on the platforms that its entry names. Of those, a run here is `linux` alone.
_OTHER_PLATFORMS = {"mac", "macos", "win", "windows", "rocm", "xpu", "asan", "slow"}
_OTHER_PLATFORMS |= {"dynamo", "dynamo_wrapped", "inductor"}


@dataclass(frozen=True)
class Skip:
    patterns: tuple[str, ...]
    reason: str
    link: str = ""
    tags: tuple[str, ...] = ()

    @property
    def is_for_other_platforms(self) -> bool:
        return bool(self.link and self.tags) and _OTHER_PLATFORMS.issuperset(tag.lower() for tag in self.tags)


def read_skip_list(path: Path) -> list[Skip]:
    skips = []
    for line, document in _documents(path):
        try:
            skips += _skips_of(document)
        except ValueError as error:
            raise ReportError(f"{path}{f':{line}' if line else ''}: {error}\n{_FORMATS}") from None
    return skips


def _documents(path: Path) -> list[tuple[int | None, Any]]:
    """The JSON values in the file, each with its line if there are several."""
    text, decoder = read_text(path), json.JSONDecoder()
    documents: list[tuple[int | None, Any]] = []
    line, start, end = 1, 0, 0
    try:
        while following := re.compile(r"\S").search(text, end):
            line, start = line + text.count("\n", start, following.start()), following.start()
            document, end = decoder.raw_decode(text, start)
            documents.append((line, document))
    except json.JSONDecodeError as error:
        cause = f"not valid JSON at column {error.colno}: {error.msg}"
        raise ReportError(f"{path}:{error.lineno}: {cause}.\n{_FORMATS}") from None
    except ValueError:  # Python refuses to convert thousands of digits
        raise ReportError(f"{path}:{line}: holds a number that is too long to read.\n{_FORMATS}") from None
    except RecursionError:
        raise ReportError(f"{path}:{line}: not valid JSON: it is nested too deeply.") from None
    if not documents:
        raise ReportError(f"{path} is empty.\n{_FORMATS}")
    return documents if len(documents) > 1 else [(None, documents[0][1])]


def _skips_of(document: Any) -> list[Skip]:
    if isinstance(document, list) and all(isinstance(record, dict) for record in document):  # JSON lines, joined
        return [skip for record in document for skip in _skips_of(record)]
    if not isinstance(document, dict):
        raise ValueError(f"expected an object, but found {json.dumps(document):.60}.")
    if "nodeid" in document:
        return [_skip(document["nodeid"], document)]
    return [_skip(name, details) for name, details in document.items() if name != "_meta"]


def _skip(name: Any, details: Any) -> Skip:
    patterns = _patterns(name)
    match details:
        case {**fields}:
            category, reason, link = (_text(name, fields.get(key)) for key in ("category", "reason", "issue"))
            return Skip(patterns, ": ".join(filter(None, (category, reason))), link)
        case [_, reason, [*tags]] | [reason, [*tags]]:
            reason, named = _text(name, reason), tuple(filter(None, (_text(name, tag) for tag in tags)))
            is_link = re.fullmatch(r"https?://\S+", reason)
            return Skip(patterns, "" if is_link else reason, reason if is_link else "", named)
    raise ValueError(f'{name!r:.200} must have [reason, [tag]] or {{"reason": ...}}, not {json.dumps(details):.60}.')


def _text(name: str, value: Any) -> str:
    if isinstance(value, (list, dict)):
        raise ValueError(f"{name!r:.200} has {json.dumps(value):.60} where text belongs.")
    return "" if value is None else str(value).strip()


def _patterns(name: Any) -> tuple[str, ...]:
    if isinstance(name, str) and name.isprintable():
        if "::" in name or name.strip().endswith(".py"):
            return _of_node_id(name.strip())
        if found := _UNITTEST_NAME.fullmatch(name.strip()):
            return _of_unittest_name(found["method"], found["owner"])
        if re.fullmatch(r"test[^\s()]*", name.strip()):
            return _of_unittest_name(name.strip(), "")
    raise ValueError(f'{name!r:.200} names no test. Write "test_x (__main__.Class)" or "file.py::Class::test_x".')


def _of_node_id(node_id: str) -> tuple[str, ...]:
    """An id begins at pytest's rootdir, which differs between checkouts, so only the path within `test` counts."""
    path, *names = node_id.split("::")
    file = re.sub(r"^(.*?/)??test/|^\./", "", path.replace("\\", "/")).removesuffix(".py")
    start = f"*{escape(file)}.py::"
    if not names:
        return (f"{start}*",)
    if len(names) == 1:
        return (start + escape(names[0]) + ("" if names[0].startswith("test") else "::*"),)
    method = _our_method("::".join(names[1:]))
    return tuple(f"{start}{escape(owner)}::{escape(method)}" for owner in _our_classes(names[0]))


def _of_unittest_name(method: str, qualified_class: str) -> tuple[str, ...]:
    # The module is what comes before the first capital. A generated class can have dots in its own name.
    owner = re.sub(r"^\s*__main__\.?|^(?:[a-z_\s][\w\s]*\.)+", "", qualified_class).strip()
    method = escape(_our_method(method))
    methods = [method] if _DEVICE_SUFFIX.search(method) else [method, f"{method}_npu", f"{method}_npu_*"]
    classes = [escape(each) + ("" if each.endswith(_GENERIC) else "*") for each in _our_classes(owner)]
    return tuple(f"*::{each}::{name}" for each in classes for name in methods)


def _our_classes(name: str) -> list[str]:
    """TestFooNPU is an instance of TestFoo, or a class that somebody called so."""
    return [name, name.removesuffix("NPU") + _GENERIC] if name.endswith("NPU") else [name]


def _our_method(name: str) -> str:
    found = _DEVICE_SUFFIX.search(name)
    return f"{name[: found.start()]}_npu{found['dtypes']}" if found and found["device"] == "privateuse1" else name
