"""What the suites never reach in torch_npu's Python: python benchmarks/wheel_coverage.py FOLDER [PYTEST ARGUMENTS]

Runs the suites on the emulator under coverage.py, child processes included, and prints for each file of the wheel the
functions and lines that no test reached. Runs add up in FOLDER, so a long level can be measured in shards. With no
pytest arguments, it only prints. `wheel_coverage.toml` lists the code that cannot run on the emulator.
Last, it prints which graph passes changed a graph.
"""

import argparse
import fnmatch
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import coverage
import tomllib
from graph_passes import print_passes
from running import usual_environment

HERE = Path(__file__).parent
PARTS = ("npu/", "utils/", "_inductor/ascendc/")
SETTINGS = """
[run]
data_file = {folder}/.coverage
include = */torch_npu/*, */fx_passes/fuse_attention.py
parallel = true
sigterm = true
patch = _exit
disable_warnings = no-data-collected
"""


def measure(folder, arguments):
    variables = {
        "COVERAGE_PROCESS_START": str(folder / "coveragerc"),
        # A cached graph is neither rewritten nor lowered again.
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
    }
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-pcoverage_saver",
        "--npu-target=emulator",
        f"--npu-report={folder}/report",
    ]
    subprocess.run([*command, *arguments], cwd=HERE.parent, env=usual_environment(**variables))


def combined(folder):
    measured = coverage.Coverage(config_file=str(folder / "coveragerc"))
    measured.load()
    measured.combine(keep=True)
    return measured


def package_of(measured):
    file = next(file for file in measured.get_data().measured_files() if "/torch_npu/" in file)
    return Path(file.partition("/torch_npu/")[0], "torch_npu")


def measured_files(measured, folder, parts):
    """coverage.py's record of each file under `parts`, imported or not, by its path in the package."""
    package = package_of(measured)
    files = [str(file) for file in package.rglob("*.py") if str(file.relative_to(package)).startswith(parts)]
    measured.json_report(files, outfile=str(folder / "coverage.json"))
    records = json.loads((folder / "coverage.json").read_text())["files"]
    return {path.partition("/torch_npu/")[2]: record for path, record in sorted(records.items())}


def ranges(missing, reached):
    """Consecutive statements as `first-last`."""
    groups = [[]]
    for line in sorted({*missing, *reached}):
        if line in missing:
            groups[-1].append(line)
        elif groups[-1]:
            groups.append([])
    return " ".join(f"{group[0]}-{group[-1]}" if group[1:] else str(group[0]) for group in groups if group)


def print_coverage(files, parts):
    cannot_run = tomllib.loads((HERE / "wheel_coverage.toml").read_text())
    reached, missing, left_out = Counter(), Counter(), Counter()
    for path, record in files.items():
        part, lines = next(part for part in parts if path.startswith(part)), []
        for name, function in record["functions"].items():
            done, not_done = function["executed_lines"], function["missing_lines"]
            reasons = (
                why for why, where in cannot_run.items() if any(fnmatch.fnmatch(f"{path}:{name}", p) for p in where)
            )
            if reason := next(reasons, None):
                left_out[part, reason] += len(done) + len(not_done)
                reached[part, "left out"] += len(done)
                continue
            reached[part] += len(done)
            missing[part] += len(not_done)
            if not_done:
                lines.append(f"    {name or '(module)'}: {ranges(not_done, done)}{'' if done else ', never called'}")
        if lines:
            summary = record["summary"]
            print(f"{path}: {summary['missing_lines']} of {summary['num_statements']} not reached", *lines, sep="\n")
    for part in parts:
        can_run = reached[part] + missing[part]
        excluded = {reason: count for (where, reason), count in left_out.items() if where == part}
        whole = (reached[part] + reached[part, "left out"]) / (can_run + sum(excluded.values()))
        print(f"\n{part}: {reached[part]} of {can_run} statements that can run, {reached[part] / can_run:.1%}", end="")
        print(f"; {whole:.1%} of all", *(f"    left out, {n}: {why}" for why, n in excluded.items()), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", action="append", help=f"the start of paths in the package; by default {PARTS}")
    options, for_pytest = parser.parse_known_args()
    folder, parts = options.folder.resolve(), tuple(options.part or PARTS)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "coveragerc").write_text(SETTINGS.format(folder=folder))
    if for_pytest:
        measure(folder, for_pytest)
    measured = combined(folder)
    print_coverage(measured_files(measured, folder, parts), parts)
    print_passes(package_of(measured), measured.get_data())


if __name__ == "__main__":
    main()
