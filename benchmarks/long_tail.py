"""How busy 16 workers stay on tests that wait on their card: python benchmarks/long_tail.py [--seed N]

Durations are log-normal, in no order. The first run knows none of them. The second finds them in the first one's
journal. Time runs from the first test's start to the last one's end. The ideal is the work divided by the workers.
"""

import argparse
import random
import tempfile
from pathlib import Path

from running import on_simulator

WORKERS, TESTS = 16, 1200
SOURCE = """
import time, pytest

@pytest.mark.parametrize(("number", "seconds"), enumerate({durations}))
def test_waits(npu_device, number, seconds):
    started = time.time()
    time.sleep(seconds)
    with open("times", "a") as times:
        times.write(f"{{started}} {{time.time()}} ")
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
draw = random.Random(parser.parse_args().seed)
durations = [round(min(draw.lognormvariate(-1.5, 1.5), 30), 3) for _ in range(TESTS)]
ideal = max(sum(durations) / WORKERS, *durations)
print(f"{TESTS} tests, median {sorted(durations)[TESTS // 2]} s, longest {max(durations)} s: ideally {ideal:.1f} s")
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "test_waits.py").write_text(SOURCE.format(durations=durations))
    for name in ("durations unknown", "durations recorded"):
        on_simulator(folder, f"--npu-sim-cards={WORKERS}", "-n", "auto")
        times = [float(word) for word in Path(folder, "times").read_text().split()]
        Path(folder, "times").unlink()
        print(f"{name}: {max(times) - min(times):.1f} s, {ideal / (max(times) - min(times)):.0%} of ideal")
