"""The `npu-report` command. It exits with 0, with 1 for a finding, or with 2 where it could not do its job."""

import argparse
import io
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from npu_reports.commands.baseline import write_baseline
from npu_reports.commands.diff import GROWTH, diff_runs
from npu_reports.commands.diff_formats import FORMATS
from npu_reports.commands.import_skip_lists import import_skip_lists
from npu_reports.commands.merge import merge_folders
from npu_reports.defects import defects_page, shipped_defects
from npu_reports.errors import ReportError
from npu_reports.folder import JUNIT, PAGE, load_run, run_file, write_reports
from npu_reports.records import Run
from npu_reports.utils.files import replacing
from npu_reports.utils.gc_pause import gc_paused
from npu_reports.utils.text import counted, one_line, printable
from npu_reports.verdict import completed, title_of

_RUN = "a report folder, a results.jsonl, a JUnit file or a folder of JUnit files"


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with gc_paused():
            return int(options.command(options))
    except ReportError as error:
        print(f"npu-report: {printable(str(error))}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("npu-report", description="Join, compare and record the results of pytest-npu.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _declare_merge(commands.add_parser("merge", help="join the runs of several shards or machines"))
    _declare_diff(commands.add_parser("diff", help="say what changed between two runs or two backends"))
    _declare_baseline(commands.add_parser("baseline", help="write or update a file of known failures"))
    _declare_import(commands.add_parser("import", help="turn the skip lists of Ascend or PyTorch into known failures"))
    _declare_render(commands.add_parser("render", help=f"rebuild {JUNIT} and {PAGE}, as after kill -9"))
    _declare_defects(commands.add_parser("defects", help="write the known defects of torch_npu as a Markdown page"))
    return parser


def _declare_merge(parser: argparse.ArgumentParser) -> None:
    parser.description = "Exits with 1 if a shard is missing, shards overlap or environments disagree."
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help=_RUN)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="DIR", help="the merged report folder")
    parser.add_argument(
        "--may-differ", action="append", default=[], metavar="KEY", help="accept runs that differ in KEY, such as chip"
    )
    parser.add_argument("--junit-properties", action="store_true", help="write properties for each JUnit test case")
    parser.set_defaults(command=_merge)


def _merge(options: argparse.Namespace) -> int:
    may_differ = {key.strip().lower() for keys in options.may_differ for key in keys.split(",")}
    merged = merge_folders(
        options.runs, options.output, may_differ=may_differ, case_properties=options.junit_properties
    )
    lines = [f"notice: {text}" for text in merged.notices] + [f"problem: {text}" for text in merged.problems]
    _say(*(one_line(line, 4000) for line in lines), _summary(merged.run, options.output))
    return 1 if merged.problems else 0


def _declare_diff(parser: argparse.ArgumentParser) -> None:
    parser.description = "Exits with 1 on a regression."
    parser.add_argument("old", type=Path, metavar="OLD", help=_RUN)
    parser.add_argument("new", type=Path, metavar="NEW", help=_RUN)
    parser.add_argument("--format", choices=FORMATS, type=str.lower, default="text")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write here instead of to standard output")
    parser.add_argument(
        "--backends", nargs=2, type=str.lower, metavar=("A", "B"), help="compare backend A in OLD with B in NEW"
    )
    parser.add_argument(
        "--growth", type=_factor, default=GROWTH, metavar="FACTOR", help="report errors that grew this much (default 2)"
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="also exit with 1 for vanished tests, new skips, lost kernels, new CPU fallbacks, and for errors, times "
        "and memory that grew",
    )
    parser.set_defaults(command=_diff)


def _factor(text: str) -> float:
    try:
        if 1 <= float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of 1 or more")


def _diff(options: argparse.Namespace) -> int:
    diff = diff_runs(load_run(options.old), load_run(options.new), backends=options.backends, growth=options.growth)
    text = FORMATS[options.format](diff)
    if options.output:
        with replacing(options.output) as file:
            file.write(text.encode() + b"\n")
    else:
        _say(text)
    return 1 if (diff.got_worse if options.strict else diff.regressed) else 0


def _declare_baseline(parser: argparse.ArgumentParser) -> None:
    parser.description = "An existing file keeps its comments and reasons."
    parser.add_argument("run", type=Path, metavar="RUN", help=_RUN)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE", help="the file for --npu-expect")
    parser.add_argument("--reason", default="", help="the reason for new entries (default: their likely cause)")
    parser.add_argument("--per-chip", action="store_true", help="make new entries hold for this run's chip only")
    parser.set_defaults(command=_baseline)


def _baseline(options: argparse.Namespace) -> int:
    update = write_baseline(load_run(options.run), options.output, reason=options.reason, per_chip=options.per_chip)
    _say(
        *(f"removed: {one_line(test)}" for test in update.removed),
        *(f"cannot be listed, and still fails a run: {text}" for text in update.still_failing),
        f"{options.output}: {counted(len(update.added), 'test')} added, {len(update.removed):,} removed",
    )
    return 0


def _declare_import(parser: argparse.ArgumentParser) -> None:
    parser.description = "A listed test is run, and may fail in any way. One that passes is an unexpected-pass."
    parser.add_argument("lists", nargs="+", type=Path, metavar="FILE", help="a skip list, in JSON or JSON lines")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE", help="the file for --npu-expect")
    parser.add_argument("--skip", action="store_true", help="go on skipping the listed tests")
    parser.set_defaults(command=_import)


def _import(options: argparse.Namespace) -> int:
    count = import_skip_lists(options.lists, options.output, keep_skipping=options.skip, say=_say)
    _say(f"{options.output}: {counted(count, 'entry')} imported")
    return 0


def _declare_defects(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE")
    parser.set_defaults(command=_defects)


def _defects(options: argparse.Namespace) -> int:
    with replacing(options.output) as file:
        file.write(defects_page(shipped_defects()).encode())
    return 0


def _declare_render(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help=_RUN)
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="where to write (default: the run's folder)")
    parser.add_argument("--junit-properties", action="store_true", help="write properties for each JUnit test case")
    parser.set_defaults(command=_render)


def _render(options: argparse.Namespace) -> int:
    source = run_file(options.run)
    run = load_run(source)
    if source.is_dir() and (not options.output or options.output.resolve().is_relative_to(source.resolve())):
        raise ReportError(f"{source}: the report would join the JUnit files in this folder. Give -o another folder.")
    folder = options.output or source.parent
    if os.path.realpath(source) == os.path.realpath(folder / JUNIT):
        raise ReportError(f"{source} would be overwritten by the report made from it. Give -o another folder.")
    write_reports(run, folder, case_properties=options.junit_properties)
    _say(_summary(run, folder))
    return 0


def _summary(run: Run, folder: Path) -> str:
    run = completed(run)
    counts = [f"{n:,} {outcome}" for outcome, n in Counter(r.outcome for r in run.results.values()).most_common()]
    problems = [counted(len(run.problems), "problem")] if run.problems else []
    verdict = "failed" if run.failed else "passed"
    return f"{title_of(run.info, run.is_partial)} {verdict}: {', '.join(counts + problems)}\nReport: {folder / PAGE}"


def _say(*lines: str) -> None:
    try:
        print(*lines, sep="\n", flush=True)
    except OSError as error:
        # Python flushes again as it exits. After `| head` the exit status must still report a regression.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise ReportError(f"cannot write to standard output: {error.strerror}") from error
