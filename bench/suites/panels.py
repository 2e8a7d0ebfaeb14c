"""Absorbed effects, several clusters and instruments, on 200,000 workers over 10 years.

In the "random" panel each row's firm is drawn at random. In "sticky", 5% of workers move each year,
98% of them within 20 firms. In "chain" the firm is the row's number modulo the count of firms.
"""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.contenders import feols
from bench.harness import Call, Case, Command, Faster, Figure, Memory, Skip, Store, Table, Within

YEARS, WORKERS_PER_FIRM = 10, 23
NAMES = [f"x{i}" for i in range(5)]
REGRESSION = f"y ~ {' + '.join(NAMES)}"
ALL_THREE = ["worker", "year", "firm"]


def firms_of(pattern: str, n_workers: int, n_firms: int, random) -> np.ndarray:
    shape = n_workers, YEARS
    if pattern == "chain":
        return np.arange(n_workers * YEARS) % n_firms
    if pattern == "random":
        return random.integers(0, n_firms, shape).ravel()
    far = random.random(shape) < 0.02
    moves = np.where(far, random.integers(0, n_firms, shape), random.integers(-20, 21, shape))
    moves *= random.random(shape) < 0.05
    moves[:, 0] = random.integers(0, n_firms, n_workers)
    return (moves.cumsum(axis=1) % n_firms).ravel()


def columns_of(
    pattern: str, n_workers: int, n_firms: int, factors=ALL_THREE
) -> dict[str, np.ndarray]:
    random, n_rows = np.random.default_rng(0), n_workers * YEARS
    columns = {"worker": np.arange(n_rows) // YEARS, "year": np.arange(n_rows) % YEARS}
    columns["firm"] = firms_of(pattern, n_workers, n_firms, random)

    def effects() -> np.ndarray:
        return sum(random.normal(size=n_workers)[columns[name]] for name in factors)

    for name in NAMES:
        columns[name] = (random.normal(size=n_rows) + effects() / 2).round(4)
    slopes = sum(slope * columns[name] for slope, name in enumerate(NAMES, 1))
    return columns | {"y": (slopes + effects() + random.normal(size=n_rows)).round(4)}


@dataclass(frozen=True)
class Panel:
    store: Store
    name: str
    columns: dict[str, np.ndarray]
    factors: list[str]

    @property
    def formula(self) -> str:
        return f"{REGRESSION} | {' + '.join(self.factors)}"

    def pandas(self):
        import pandas as pd

        return pd.DataFrame(self.columns)

    def csv(self) -> Path:
        import polars as pl

        return self.store.file(f"{self.name}.csv", pl.DataFrame(self.columns).write_csv)


def panel(pattern: str, factors: list[str], shuffled: bool = False):
    def load(store: Store) -> Panel:
        n_workers = store.rows(2_000_000) // YEARS
        columns = columns_of(pattern, n_workers, n_workers // WORKERS_PER_FIRM)
        if shuffled:
            order = np.random.default_rng(1).permutation(n_workers * YEARS)
            columns = {name: column[order] for name, column in columns.items()}
        return Panel(store, f"panel-{pattern}{'-shuffled' * shuffled}", columns, factors)

    return load


def fit(panel: Panel, data=None) -> Call:
    import gramfit

    data = panel.pandas() if data is None else data
    return Call(lambda: gramfit.fit(data, "y", NAMES, absorb=panel.factors).coef)


def demeaned_slopes(columns, factors: list[str], **options) -> np.ndarray:
    import within

    levels = np.array([columns[name] for name in factors], np.uint32).T
    values = np.array([columns[name] for name in [*NAMES, "y"]]).T
    left = within.solve_batch(levels, values, options=within.LsmrOptions(**options)).demeaned
    products = left.T @ left
    return np.linalg.solve(products[:-1, :-1], products[:-1, -1])


def within_py(panel: Panel) -> Call:
    return Call(lambda: demeaned_slopes(panel.columns, panel.factors))


def pyfixest(panel: Panel) -> Call:
    return Call(feols(panel.formula, panel.pandas(), "iid"), lambda model: model.coef())


FIXEST = """
arguments <- commandArgs(TRUE)
data <- data.table::fread(arguments[1])
fit <- function() fixest::feols(
  as.formula(arguments[2]), data, "iid", lean = TRUE, nthreads = 0, fixef.rm = "none"
)
seconds <- system.time(model <- fit())[["elapsed"]]
if (seconds < 2) seconds <- median(replicate(3, system.time(fit())[["elapsed"]]))
cat(sprintf("%.17g", c(seconds, coef(model))))
"""


def fixest(panel: Panel) -> Figure:
    if not shutil.which("Rscript"):
        raise ModuleNotFoundError("R")
    script = panel.store.file("fixest.R", lambda path: path.write_text(FIXEST))
    printed = subprocess.check_output(["Rscript", script, panel.csv(), panel.formula], text=True)
    seconds, *coef = map(float, printed.split())
    return Figure(seconds, coef)


def polars_then_within(panel: Panel) -> Call:
    import polars as pl

    path, used = panel.csv(), [*panel.factors, *NAMES, "y"]
    return Call(lambda: demeaned_slopes(pl.read_csv(path, columns=used), panel.factors))


def slopes(panel: Panel) -> np.ndarray:
    def tightly() -> np.ndarray:
        try:
            return demeaned_slopes(panel.columns, panel.factors, tol=1e-12, maxiter=10_000)
        except ModuleNotFoundError:
            raise Skip("the right answer comes from within-py") from None

    return panel.store.array(f"{panel.name}-{len(panel.factors)}", tightly)


MODELS = {
    "worker": ("random", ALL_THREE[:1], 5),
    "worker + year": ("random", ALL_THREE[:2], 3),
    "three, random": ("random", ALL_THREE, 2),
    "three, sticky": ("sticky", ALL_THREE, 3),
    "three, chain": ("chain", ALL_THREE, 3),
}
PEERS = {"fixest": fixest, "pyfixest": pyfixest, "within-py": within_py}
IN_MEMORY = [
    Case(
        name + ", shuffled" * shuffled,
        panel(*model, shuffled),
        fit,
        PEERS,
        slopes,
        [Faster(times)],
        budget=0.5,
    )
    for name, (*model, times) in MODELS.items()
    for shuffled in (False, True)
]
FROM_FILES = [
    Case(
        name,
        panel(*model),
        lambda panel: fit(panel, panel.csv()),
        {"polars + within-py": polars_then_within},
        slopes,
        [Faster(4)],
        budget=0.5,
    )
    for name, (*model, _) in MODELS.items()
]


def errors_case(name: str, formula: str, options: dict, vcov) -> Case:
    def ours(panel: Panel) -> Call:
        import gramfit

        frame = panel.pandas()
        return Call(lambda: np.sort(gramfit.fit(frame, formula, **options).stderr))

    def peer(panel: Panel) -> Call:
        return Call(feols(formula, panel.pandas(), vcov), lambda model: np.sort(model.se()))

    def expected(panel: Panel) -> np.ndarray:
        trial = peer(panel)
        return trial.answer(trial.run())

    return Case(
        name, panel("sticky", []), ours, {"pyfixest": peer}, expected, [Faster(10)], budget=0.5
    )


INSTRUMENTED = "y ~ x0 + x1 | x2 ~ x3 + x4"
ERRORS = [
    errors_case(
        "firms and years", REGRESSION, {"cluster": ["firm", "year"]}, {"CRV1": "firm + year"}
    ),
    errors_case(
        "workers and years", REGRESSION, {"cluster": ["worker", "year"]}, {"CRV1": "worker + year"}
    ),
    errors_case("two stages", INSTRUMENTED, {}, "iid"),
    errors_case("two stages, clustered", INSTRUMENTED, {"cluster": "firm"}, {"CRV1": "firm"}),
]


def large_file(n_rows: int):
    """Workers and firms grow with the rows, to 5,000,000 and 200,000."""

    def load(store: Store) -> Path:
        import polars as pl

        n_workers = store.rows(n_rows) // YEARS

        def write(path: Path) -> None:
            columns = columns_of("sticky", n_workers, n_workers // 25, ["worker", "firm"])
            pl.DataFrame(columns).write_csv(path)

        return store.file(f"panel-{n_rows}.csv", write)

    return load


def fit_command(path: Path) -> Command:
    flags = ["-y", "y", "-x", *NAMES, "--absorb", "worker", "firm", "--json"]
    command = [sys.executable, "-m", "gramfit", "fit", path, *flags]
    return Command(command, lambda output: json.loads(output)["coef"])


SMALLER = "12,500,000 rows"
GROWTH = [
    Case(
        name,
        large_file(n_rows),
        fit_command,
        {},
        lambda _: np.arange(1, 6),
        targets,
        tolerance=0.02,
    )
    for name, n_rows, targets in [
        (SMALLER, 12_500_000, []),
        ("50,000,000 rows", 50_000_000, [Within(4 * 1.15, SMALLER), Memory(3000)]),
    ]
]
TABLES = [
    Table("Absorbed effects, 2,000,000 × 5", IN_MEMORY),
    Table("Absorbed effects from a CSV file", FROM_FILES),
    Table("Two-way clusters and instruments, 2,000,000 rows", ERRORS),
    Table("Workers and firms as a CSV file grows", GROWTH, memory=True),
]
