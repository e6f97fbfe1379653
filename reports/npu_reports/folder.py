"""The report folder: what is in it, writing it, and reading a run back."""

import os
from pathlib import Path

from npu_reports.errors import ReportError
from npu_reports.journal import read_journal
from npu_reports.records import Run
from npu_reports.utils.files import open_text, replacing
from npu_reports.utils.gc_pause import gc_paused

JOURNAL = "results.jsonl"
JUNIT = "junit.xml"
PAGE = "index.html"
REPRO = "repro"


@gc_paused()
def write_reports(run: Run, folder: Path, *, junit_copy: Path | None = None, case_properties: bool = False) -> None:
    """Write junit.xml and index.html. If one file cannot be written, the others still are."""
    from npu_reports.html.page import render_page
    from npu_reports.junit.writer import render_junit

    folder = Path(folder)
    xml = render_junit(run, attachment_prefix=_as_ci_sees(folder), case_properties=case_properties)
    errors = [_write(Path(path), xml) for path in (folder / JUNIT, junit_copy) if path is not None]
    del xml
    errors.append(_write(folder / PAGE, render_page(run)))
    if any(errors):
        raise ReportError("\n".join(filter(None, errors)))


def _write(path: Path, content: bytes) -> str | None:
    try:
        with replacing(path) as file:
            file.write(content)
    except ReportError as error:
        return str(error)
    return None


def _as_ci_sees(folder: Path) -> str:
    """GitLab and Jenkins look for an attachment from the top of the workspace, not from the XML file."""
    workspace = Path(os.environ.get("CI_PROJECT_DIR") or os.environ.get("WORKSPACE") or ".").resolve()
    folder = folder.resolve()
    if folder == workspace:
        return ""
    return f"{folder.relative_to(workspace) if folder.is_relative_to(workspace) else folder}/"


def run_file(path: Path) -> Path:
    """The file that holds the run: `path` itself or, in a report folder, the journal or else the JUnit file.

    A folder of another tool's JUnit files is returned as it is.
    """
    if not os.path.isdir(path):
        return path
    if os.path.exists(path / JOURNAL):
        return path / JOURNAL
    files = _xml_files(path)
    if path / JUNIT in files and (len(files) == 1 or os.path.exists(path / PAGE)):
        return path / JUNIT
    if not files or any(os.path.exists(file.with_name(JOURNAL)) for file in files):
        raise ReportError(
            f"{path}: not a report folder: it holds neither {JOURNAL} nor {JUNIT}. "
            "It is not a folder of another tool's JUnit files either."
        )
    return path


def _xml_files(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, folder.rglob("*.[xX][mM][lL]")))


def load_run(path: Path) -> Run:
    """The run in a report folder, a journal, a JUnit file or a folder of those. A file is known by its content."""
    path = run_file(Path(path))
    if os.path.isdir(path):
        return _read_junit(*_xml_files(path))
    if os.path.exists(path) and not os.path.isfile(path):
        raise ReportError(f"{path}: a run cannot be read from a pipe or a device. Save it to a file.")
    with open_text(path, errors="replace") as file:
        first = file.read(4096).lstrip()[:1]
    if first == "{":
        return read_journal(path)
    if first == "<":
        return _read_junit(path)
    raise ReportError(f"{path}: {'neither a journal nor a JUnit file' if first else 'the file is empty'}.")


def _read_junit(*paths: Path) -> Run:
    from npu_reports.junit.reader import read_junit  # most runs need no XML parser

    return read_junit(*paths)
