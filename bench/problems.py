"""Seeded regression problems that the suites share, and their right answers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from bench.harness import Store

LAYOUTS = {"C": "row-major", "F": "column-major"}
DECIMALS = 4


@dataclass(frozen=True, eq=False)
class Problem:
    store: Store
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    extra: dict[str, np.ndarray] = field(default_factory=dict)  # further columns, such as keys

    @property
    def names(self) -> list[str]:
        return [f"x{i}" for i in range(self.x.shape[1])]

    @cached_property
    def design(self) -> np.ndarray:
        """A column of ones, then x, in x's layout: the input of peers that fit no intercept."""
        dtype = np.float32 if self.x.dtype == np.float32 else np.float64
        order = "F" if self.x.flags.f_contiguous else "C"
        design = np.ones((len(self.x), 1 + self.x.shape[1]), dtype, order)
        design[:, 1:] = self.x
        return design

    def columns(self) -> dict[str, np.ndarray]:
        x = dict(zip(self.names, np.ascontiguousarray(self.x.T), strict=True))
        return {**x, "y": self.y, **self.extra}

    def pandas(self):
        import pandas as pd

        return pd.DataFrame(self.columns())

    def polars(self):
        import polars as pl

        return pl.DataFrame(self.columns())

    def labelled(self):
        """A pandas frame with the group numbers `g` made a category of text."""
        import pandas as pd

        labels = [f"level{code:05}" for code in range(self.extra["g"].max() + 1)]
        return self.pandas().assign(g=pd.Categorical.from_codes(self.extra["g"], labels))


def regression(rows: int, columns: int, order: str = "C") -> Callable[[Store], Problem]:
    """Independent normal columns of various means and spreads, and y with an R² near 0.9."""

    def load(store: Store) -> Problem:
        n, p = store.rows(rows), store.columns(columns)
        random = np.random.default_rng(p)
        spreads, means = random.uniform(0.5, 2, p), random.uniform(-2, 2, p)
        slopes = random.uniform(0.5, 1.5, p) * random.choice([-1, 1], p)
        x = store.normals(n * p).reshape((n, p), order=order) * spreads
        x += means

        def response() -> np.ndarray:
            return 3 + x @ slopes + random.normal(0, np.linalg.norm(slopes * spreads) / 3, n)

        return Problem(store, x, store.array(f"y-{n}-{p}-{order}", response))

    return load


def with_groups(problem: Problem, count: int) -> Problem:
    """Adds `g`, a column of unsorted group numbers, and to y an effect of each group."""
    random = np.random.default_rng(count)
    count = max(2, min(count, len(problem.y) // 20))
    codes = random.permutation(len(problem.y)) % count
    return replace(problem, y=problem.y + random.normal(size=count)[codes], extra={"g": codes})


def rounded(problem: Problem) -> Problem:
    """The problem as `csv_file` writes it."""
    return replace(problem, x=problem.x.round(DECIMALS), y=problem.y.round(DECIMALS))


def csv_file(problem: Problem) -> Path:
    """The problem's columns with four decimals, and its groups, if any, as text."""

    def write(path: Path) -> None:
        import polars as pl

        frame = pl.from_pandas(problem.labelled()) if problem.extra else problem.polars()
        frame.write_csv(path, float_precision=DECIMALS)

    rows, columns = problem.x.shape
    groups = f"-{problem.extra['g'].max() + 1}" if problem.extra else ""
    return problem.store.file(f"problem-{rows}-{columns}{groups}.csv", write)


def shape_name(rows: int, columns: int, order: str | None = None) -> str:
    return f"{rows:,} × {columns}" + (f", {LAYOUTS[order]}" if order else "")


def coefficients(problem: Problem) -> np.ndarray:
    """The intercept and slopes of a well-conditioned problem, from centred float64 columns."""
    x, y = problem.x.astype(float), problem.y.astype(float)
    x_mean, y_mean = (np.average(values, axis=0, weights=problem.weights) for values in (x, y))
    x -= x_mean
    weighted = x.T if problem.weights is None else x.T * problem.weights
    slopes = np.linalg.solve(weighted @ x, weighted @ (y - y_mean))
    return np.concatenate([[y_mean - x_mean @ slopes], slopes])


def slopes_within_groups(x: np.ndarray, y: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The slopes beside an intercept for each group, without building the dummy columns."""
    counts = np.bincount(codes)
    sums = np.array([np.bincount(codes, column) for column in x.T])
    means = sums / np.maximum(counts, 1)
    return np.linalg.solve(x.T @ x - means @ sums.T, x.T @ y - means @ np.bincount(codes, y))
