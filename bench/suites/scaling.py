"""Time and memory as a job doubles, the serial share of jobs, and memory left by small fits."""

import contextlib
from functools import partial

import numpy as np

from bench.contenders import fit
from bench.harness import AtMost, Call, Case, Figure, Memory, Table, Within
from bench.harness.serial import CORES, scaling_of
from bench.harness.timing import resident_megabytes
from bench.problems import coefficients, csv_file, regression, with_groups
from bench.suites.csv import FOUR_DECIMALS, file_of

SLACK = 1.2  # a larger input gets less help from the caches
ROWS = [4_000_000, 8_000_000, 16_000_000]
FEWER_ROWS = [500_000, 1_000_000, 2_000_000]
FLAT_MEGABYTES = 16
N_ROUNDS = 5


def call(function, source, *arguments, read="coef", **options):
    """A contender for `gramfit.<function>` on the problem as `source` presents it."""

    def contender(problem):
        import gramfit

        data = source(problem)
        return Call(lambda: getattr(getattr(gramfit, function)(data, *arguments, **options), read))

    return contender


def series(label, sizes, data, ours, growth=2, megabytes=None, expected=None):
    """Cases of doubling size, each allowed `growth` times the time of the one before."""
    cases = []
    for size in sizes:
        targets = [Within(growth * SLACK, cases[-1].name)] if cases else []
        if megabytes:
            targets.append(Memory(megabytes(size)))
        cases.append(
            Case(label.format(size), data(size), ours, {}, expected, targets, isolated=True)
        )
    return cases


def tall(rows):
    return regression(rows, 4, "F")


def grouped(rows, groups):
    return lambda store: with_groups(tall(rows)(store), groups)


X = ["x0", "x1", "x2", "x3"]
columns, polars, labelled = (
    (lambda p: p.columns()),
    (lambda p: p.polars()),
    (lambda p: p.labelled()),
)


def files(count, rows):
    """The same file many times over."""
    return lambda store: [csv_file(tall(rows)(store))] * (2 if store.quick else count)


flat = partial(series, megabytes=lambda _: FLAT_MEGABYTES)

GROWTH = [
    *flat("array, {:,} rows", ROWS, tall, fit, expected=coefficients),
    *flat("polars, {:,} rows", ROWS, tall, call("fit", polars, "y"), expected=coefficients),
    *flat("HC3, {:,} rows", ROWS, tall, call("fit", columns, "y", se="HC3", read="stderr")),
    *series(
        "50,000 rows, {} columns",
        [100, 200, 400],
        partial(regression, 50_000),
        fit,
        growth=4,
        expected=coefficients,
    ),
    *series(
        "2,000,000 rows, {} levels",
        [50, 100, 200],
        partial(grouped, 2_000_000),
        call("fit", labelled, "y", [*X, "g"]),
        growth=1,
    ),
    *series(
        "groups of 20, {:,} rows",
        FEWER_ROWS,
        lambda rows: grouped(rows, rows // 20),
        call("fit_by", columns, "y", X, by="g"),
    ),
    *series(
        "windows of 100, {:,} rows",
        FEWER_ROWS,
        tall,
        call("fit_rolling", columns, "y", X, window=100),
    ),
    *(
        case
        for rows, counts in [(100, [250, 500, 1000]), (20_000, [50, 100, 200])]
        for case in series(
            f"{{:,}} CSV files of {rows:,} rows",
            counts,
            partial(files, rows=rows),
            call("fit", list, "y"),
        )
    ),
]

HEADLINES = {
    "array, 1,000,000 × 10": (regression(1_000_000, 10), fit),
    "array, 200,000 × 100": (regression(200_000, 100), fit),
    "array, 10,000 × 2,000": (regression(10_000, 2_000), fit),
    "CSV file, 0.4 GB": (file_of(FOUR_DECIMALS), call("fit", lambda file: file.path, "y")),
    "CSV file, 2,000,000 × 4, 10,000 text keys": (
        grouped(2_000_000, 10_000),
        call("fit_by", csv_file, "y", X, by="g"),
    ),
    "HC1, polars, 2,000,000 × 4": (
        tall(2_000_000),
        call("fit", polars, "y", se="HC1", read="stderr"),
    ),
    "10,000 groups, polars, 2,000,000 × 4": (
        grouped(2_000_000, 10_000),
        call("fit_by", polars, "y", X, by="g"),
    ),
    "windows of 100, 2,000,000 × 4": (
        tall(2_000_000),
        call("fit_rolling", columns, "y", X, window=100),
    ),
}


def scaling_cases(figure, targets=()):
    """A case for each headline job, showing one field of its `Scaling`."""

    def case(name, load, contender):
        def measure(given):
            data, store = given
            return Figure(getattr(scaling_of(contender(data).run, store), figure))

        return Case(name, lambda store: (load(store), store), measure, targets=targets)

    return [case(name, *job) for name, job in HEADLINES.items()]


def array_fit(gramfit, problem):
    return lambda: gramfit.fit(problem.x, problem.y).coef


def refused_fit(gramfit, problem):
    infinite = np.append(problem.y[1:], np.inf)

    def run():
        with contextlib.suppress(gramfit.GramfitError):
            gramfit.fit(problem.x, infinite)

    return run


def polars_fit(gramfit, problem):
    frame = problem.polars()
    return lambda: gramfit.fit(frame, "y").predict(frame)


def file_fit(gramfit, problem):
    path = csv_file(problem)
    return lambda: gramfit.fit(path, "y").stderr


def leak_case(name, count, job):
    def growth(problem):
        import gramfit

        run = job(gramfit, problem)
        repeats = 20 if problem.store.quick else count
        sizes = [resident_megabytes()]
        for _ in range(N_ROUNDS):
            for _ in range(repeats // N_ROUNDS):
                run()
            sizes.append(resident_megabytes())
        # A leak shows in every round; a cache or free list that fills up, only in one or two.
        return Figure(np.median(np.diff(sizes)) * N_ROUNDS)

    # The smallest Python object, lost on every call, would pass this limit in each case.
    return Case(f"{count:,} {name}", regression(100, 3), growth, targets=[AtMost(count * 15e-6)])


LEAKS = [
    leak_case("fits of an array", 100_000, array_fit),
    leak_case("fits that end in an error", 20_000, refused_fit),
    leak_case("fits and predictions of a polars frame", 10_000, polars_fit),
    leak_case("fits of a CSV file", 10_000, file_fit),
]
TABLES = [
    Table("Time and added memory as the job doubles", GROWTH, memory=True),
    Table(
        "Share of the time that is serial or holds the GIL",
        scaling_cases("serial_percent", [AtMost(5)]),
        unit="%",
    ),
    Table(
        f"Speed-up on {CORES} cores that this implies (an estimate, not a measurement)",
        scaling_cases("speed_up"),
        unit="times",
    ),
    Table("Memory left behind by small fits, at their steady rate", LEAKS, unit="MB"),
]
