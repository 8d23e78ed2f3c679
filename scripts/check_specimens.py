"""Judge the tests' wrong and right kernels on many seeds. Exits 1 if any verdict is not as due.

python -m scripts.check_specimens [FIRST_SEED LAST_SEED [PATTERN]]
"""

import re
import sys
import time

from perfpar.core.verdict import Status
from tests.harness.specimens import RIGHT, WRONG


def main(first: str = "1", last: str = "20", pattern: str = "") -> int:
    seeds, mistakes = range(int(first), int(last) + 1), 0
    for specimens, due in ((WRONG, Status.FAIL), (RIGHT, Status.PASS)):
        for name in filter(re.compile(pattern).search, specimens):
            start = time.process_time()
            verdicts = {seed: specimens[name].unexplained_verdict(seed) for seed in seeds}
            seconds = (time.process_time() - start) / len(seeds)
            others = {seed: each for seed, each in verdicts.items() if each.status is not due}
            print(
                f"{due} {len(seeds) - len(others)} of {len(seeds)}, {seconds:.1f} s each: {name}",
                flush=True,
            )
            for seed, verdict in others.items():
                print(f"    seed {seed}: {verdict.status} {verdict.message}")
            mistakes += len(others)
    return int(mistakes > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
