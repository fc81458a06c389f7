"""Run, convert and judge seeded random ONNX models: `make fuzz`. docs/testing.md explains it."""

import argparse
import os
import sys
import textwrap
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from support.fuzzing.judging import FAILED, NEED_ARMNN, REFUSED, RIGHT, TARGETS, UNJUDGED  # noqa: E402
from support.fuzzing.worker import Worker  # noqa: E402
from support.shared import ARMNN  # noqa: E402

VERDICTS = (RIGHT, REFUSED, UNJUDGED, FAILED)


def seed_range(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("seeds", nargs="*", type=seed_range, default=[range(3000)], help="N or FIRST:END")
    add("--target", action="append", choices=TARGETS, help="may be repeated (default: all)")
    add("--keep", type=Path, default=ROOT / "build" / "fuzz", help="the folder for failing models")
    add("--jobs", type=int, default=1, help="how many processes judge at once")
    add("--quiet", action="store_true", help="print only the summary")
    return parser.parse_args()


def judge_all(seeds, targets, options):
    results = []
    with closing(Worker(options.keep)) as worker:
        for seed in seeds:
            for target, outcome in worker.outcomes(seed, targets).items():
                results.append((seed, target, outcome))
                if outcome.verdict == FAILED and not options.quiet:
                    print(f"{seed} {target}\n{textwrap.indent(outcome.detail, '    ')}", flush=True)
    return results


def summarize(results, targets):
    for verdict in VERDICTS[1:]:
        reasons = defaultdict(list)
        for seed, target, outcome in results:
            if outcome.verdict == verdict:
                reasons[outcome.reason].append((seed, target))
        print(f"\n{verdict}:" if reasons else "", end="\n" * bool(reasons))
        for reason, found in sorted(reasons.items(), key=lambda each: -len(each[1])):
            seeds = sorted({seed for seed, _ in found})
            where = " ".join(dict.fromkeys(target for _, target in found))
            print(f"{len(seeds):6} {reason}\n{'':9}{where}: {' '.join(map(str, seeds[:12]))}")
    counts = Counter((target, outcome.verdict) for _, target, outcome in results)
    print(f"\n{'':12}" + "".join(f"{verdict:>10}" for verdict in VERDICTS))
    for target in targets:
        print(f"{target:12}" + "".join(f"{counts[target, verdict]:10}" for verdict in VERDICTS))


def main():
    options = parse_arguments()
    targets = options.target or list(TARGETS)
    if not ARMNN.is_dir() and not options.target:
        print("Arm NN is left out: ../shared is absent.")
        targets = [target for target in targets if target not in NEED_ARMNN]
    seeds = [seed for each in options.seeds for seed in each]
    shares = [seeds[job :: options.jobs] for job in range(options.jobs)]
    with ThreadPoolExecutor(options.jobs) as pool:
        done = pool.map(lambda share: judge_all(share, targets, options), shares)
        results = [result for share in done for result in share]
    summarize(results, targets)
    if any(outcome.verdict == FAILED for *_, outcome in results):
        sys.exit(f"The models that failed are in {options.keep}.")


if __name__ == "__main__":
    main()
