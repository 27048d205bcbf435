"""Race coverset against its peers. Each `races_*.py` beside this file offers `races()`."""

import argparse
import time
from importlib import import_module
from pathlib import Path

from harness import HEADER, run

FAMILIES = sorted(path.stem[6:] for path in Path(__file__).parent.glob("races_*.py"))

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"any of: {', '.join(FAMILIES)}")
    parser.add_argument("--only", default="", help="run the races whose name holds this text")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    print(HEADER)
    for family in options.families or FAMILIES:
        for race in import_module(f"races_{family}").races():
            if options.only in race.work:
                print(run(race, clock), flush=True)
