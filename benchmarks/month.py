"""A simulated month of events: the monitor's memory, and what a tick costs, week by week."""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.weeks import TICK_S, Weeks

RUNS_A_DAY = 48

if __name__ == "__main__":
    ticks_a_run = 86_400 // TICK_S // RUNS_A_DAY
    weeks = Weeks(ticks_a_run)
    print("| Day | Held by the monitor and the alerts | CPU a tick |\n|---|---|---|")
    for day in range(1, 31):
        began = time.process_time()
        for _ in range(RUNS_A_DAY):
            weeks.one_run()
        cost_ms = 1000 * (time.process_time() - began) / RUNS_A_DAY / ticks_a_run
        if day in (1, 7, 14, 21, 30):
            print(f"| {day} | {weeks.held_bytes / 1e6:.1f} MB | {cost_ms:.1f} ms |", flush=True)
