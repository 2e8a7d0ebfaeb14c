"""Times gramfit beside its peers, prints Markdown tables and draws the chart."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from bench.harness import machine, markdown
from bench.harness.cases import suite_names
from bench.harness.chart import draw_chart
from bench.harness.results import Run
from bench.harness.runner import CHECKOUT, REFERENCE_DATA, run_suite
from bench.harness.store import Store


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"default: all of {', '.join(suite_names())}")
    add("-k", "--cases", default="", metavar="REGEX", help='only cases whose "table: case" matches')
    add("-c", "--contenders", default="", metavar="REGEX", help="only contenders that match")
    add("--seed", type=int, default=0, help="draws the shapes of the limit suite")
    add("--quick", action="store_true", help="tiny data, to check that everything runs")
    add("--save", type=Path, metavar="JSON", help="write the results here")
    add("--load", type=Path, nargs="+", metavar="JSON", help="show saved results; run nothing")
    add("--chart", type=Path, default=CHECKOUT / "build" / "benchmarks.png", metavar="PNG")
    add("--cache", type=Path, metavar="DIR", help="keep the generated data here for later runs")
    add("--data", type=Path, default=REFERENCE_DATA, metavar="DIR", help="holds nist/linear")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suite_names()):
        parser.error(f"no suite {', '.join(unknown)}; there are: {', '.join(suite_names())}")
    return options


def measure(options: argparse.Namespace, folder: Path) -> Run:
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["BENCH_SEED"] = str(options.seed)  # each contender's process loads the suites anew
    store = Store(folder.resolve(), options.quick, options.data.resolve())
    run = Run(machine.describe(store))
    print(markdown.machine_table(run.machine))
    for suite in options.suites or suite_names():
        start = time.perf_counter()
        for sheet in run_suite(suite, store, options.cases, options.contenders):
            run.sheets.append(sheet)
            print(markdown.sheet_table(sheet), flush=True)
        print(f"{suite} took {time.perf_counter() - start:.0f} s\n", file=sys.stderr)
        if options.save:
            run.save(options.save)
    return run


def main() -> int:
    options = parse_arguments()
    if options.load:
        run = Run.load(options.load)
        run.sheets = [s for s in run.sheets if not options.suites or s.suite in options.suites]
        print(markdown.machine_table(run.machine), *map(markdown.sheet_table, run.sheets), sep="\n")
    else:
        with tempfile.TemporaryDirectory(prefix="gramfit-bench-") as temporary:
            run = measure(options, options.cache or Path(temporary))
    print(markdown.tally(run))
    if draw_chart(run, options.chart):
        print(f"The chart is in {options.chart}", file=sys.stderr)
    if not run.sheets:
        sys.exit("No case matches.")
    return int(any(row.broken for sheet in run.sheets for row in sheet.rows))


if __name__ == "__main__":
    sys.exit(main())
