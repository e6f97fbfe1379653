"""Time and memory of `npu-report merge`, the size of junit.xml, and how soon the page answers.

Run: python benchmarks/reports_scale.py [merge] [junit] [page]
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from reports_data import made_up_run

from npu_reports.folder import JOURNAL, JUNIT, PAGE, write_reports
from npu_reports.journal import write_journal

SHARDS = 8
CASES = 6  # the mean of a smoke run


def merge(folder: Path) -> None:
    seconds = {}
    for count in (20_000, 200_000):
        shards = [folder / f"shard-{index}" for index in range(1, SHARDS + 1)]
        for index, shard in enumerate(shards, 1):
            write_journal(shard / JOURNAL, made_up_run(count, cases=CASES, failing=0.02, shard=(index, SHARDS)))
        command = [sys.executable, "-m", "npu_reports", "merge", *map(str, shards), "-o", str(folder / "merged")]
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        seconds[count] = usage.ru_utime + usage.ru_stime
        print(
            f"merge and render {count:,}: {time.perf_counter() - started:.1f} s, {seconds[count]:.1f} s CPU, "
            f"peak {usage.ru_maxrss / 1024:.0f} MiB, {_sizes(folder / 'merged')}"
        )
    print(f"10 times the results took {seconds[200_000] / seconds[20_000]:.1f} times the CPU")


def junit(folder: Path) -> None:
    for failing in (0.02, 1.0):
        write_reports(made_up_run(28_000, cases=12, failing=failing), folder)
        print(f"700 operators x 8 dtypes x 5 tests of 12 cases, {failing:.0%} failing: {_sizes(folder)}")


def page(folder: Path) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "reports"))
    from headless_chromium import browser_tab

    write_reports(made_up_run(50_000, cases=CASES, failing=0.02), folder)
    painted = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
    samples = []
    with browser_tab() as tab:
        for _ in range(5):
            tab.call("Performance.enable", timeDomain="threadTicks")
            started = time.perf_counter()
            tab.open(folder / PAGE)
            tab.evaluate(painted)
            opened = time.perf_counter()
            metrics = {metric["name"]: metric["value"] for metric in tab.call("Performance.getMetrics")["metrics"]}
            tab.type("#search", "op123-float16")
            tab.evaluate(painted)
            samples.append((opened - started, metrics["TaskDuration"], time.perf_counter() - opened))
            assert tab.texts("#matching")[0].startswith("5 of 50,000")
            tab.call("Performance.disable")
    opening, cpu, search = map(statistics.median, zip(*samples, strict=True))
    print(f"page of 50,000: drawn in {opening:.2f} s, {cpu:.2f} s CPU; first search {search:.2f} s; {_sizes(folder)}")


def _sizes(folder: Path) -> str:
    return ", ".join(f"{name} {(folder / name).stat().st_size / 1e6:.1f} MB" for name in (JUNIT, PAGE))


if __name__ == "__main__":
    benchmarks = {benchmark.__name__: benchmark for benchmark in (merge, junit, page)}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[name](Path(scratch))
