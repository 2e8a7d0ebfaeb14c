"""The lasso: cross-validated paths beside their peers, and single fits beside our plain fit.

Each contender deals its own 5 folds and fits 100 penalties down to a thousandth of the largest, on
unscaled columns. So the answer, which is the least cross-validated error, is checked only to 2%.
"""

import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np

from bench.contenders import fit
from bench.harness import Call, Case, Faster, Figure, Store, Table, Within
from bench.problems import Problem, shape_name
from bench.suites import csv

PLAIN = "plain fit"


def sparse_slopes(rows: int, columns: int):
    """Columns that share a factor, and a response with slopes on a fifth of them."""

    def load(store: Store) -> Problem:
        n, p = store.rows(rows), store.columns(columns)
        random = np.random.default_rng(p)
        x = store.normals(n * p).reshape(n, p) + 0.5 * random.normal(size=(n, 1))
        slopes = random.normal(size=p) * (np.arange(p) % 5 == 0)
        return Problem(store, x, 3 + x @ slopes + random.normal(0, np.linalg.norm(slopes), n))

    return load


def least_error(problem: Problem) -> float:
    def find() -> np.ndarray:
        trial = scikit_learn(problem)[0]
        return np.array(trial.answer(trial.run()))

    return problem.store.array(f"least-error-{shape_name(*problem.x.shape)}", find)


def path(problem: Problem) -> Call:
    import gramfit

    return Call(lambda: gramfit.fit_path(problem.x, problem.y, standardize=False).cv_mse.min())


def scikit_learn(problem: Problem) -> list[Call]:
    from sklearn.linear_model import LassoCV

    def way(x: np.ndarray, n_jobs: int | None) -> Call:
        model = LassoCV(cv=5, precompute=True, n_jobs=n_jobs)
        return Call(lambda: model.fit(x, problem.y).mse_path_.mean(axis=1).min())

    return [way(problem.x, None), way(np.asfortranarray(problem.x), -1)]


def adelie(problem: Problem) -> Call:
    import adelie

    x, y = np.asfortranarray(problem.x), problem.y
    options = {"n_folds": 5, "min_ratio": 1e-3, "n_threads": os.cpu_count(), "seed": 0}
    return Call(
        lambda: adelie.cv_grpnet(x, adelie.glm.gaussian(y), progress_bar=False, **options),
        lambda found: 2 * found.avg_losses.min() + np.mean(y**2),
    )


GLMNET = """
arguments <- commandArgs(TRUE)
shape <- as.integer(arguments[2:3])
values <- matrix(readBin(arguments[1], "double", prod(shape)), shape[1])
x <- values[, -shape[2]]
y <- values[, shape[2]]
loadNamespace("glmnet") -> ignored
seconds <- system.time(found <- glmnet::cv.glmnet(
  x, y, nfolds = 5, lambda.min.ratio = 1e-3, standardize = FALSE, type.gaussian = "covariance"
))[["elapsed"]]
cat(sprintf("%.17g", c(seconds, min(found$cvm))))
"""


def glmnet(problem: Problem) -> Figure:
    if not shutil.which("Rscript"):
        raise ModuleNotFoundError("R")
    store, values = problem.store, np.column_stack([problem.x, problem.y])
    script = store.file("glmnet.R", lambda path: path.write_text(GLMNET))
    data = store.file(f"glmnet-{values.size}.bin", values.T.tofile)
    command = ["Rscript", script, data, *map(str, values.shape)]
    return Figure(*map(float, subprocess.check_output(command, text=True).split()))


def path_of_file(file: csv.File) -> Call:
    import gramfit

    return Call(lambda: gramfit.fit_path(file.path, "y", file.problem.names).cv_mse.min())


def error_of_sample(file: csv.File) -> float:
    """The file repeats its rows, so those left out are fitted as well as the others."""
    problem = file.problem
    return np.mean(np.square(problem.y - problem.design @ csv.expected(file)))


def single(shape: tuple[int, int], name: str, **penalty) -> Case:
    def ours(problem: Problem) -> Call:
        import gramfit

        return Call(lambda: gramfit.fit(problem.x, problem.y, **penalty).slopes)

    def expected(problem: Problem) -> np.ndarray:
        from sklearn.linear_model import Lasso

        model = Lasso(penalty.get("lasso", 1e-12), positive="positive" in penalty, tol=1e-12)
        return problem.store.array(
            f"{name}-{shape_name(*problem.x.shape)}",
            lambda: model.set_params(precompute=True).fit(problem.x, problem.y).coef_,
        )

    case = Case(f"{shape_name(*shape)}, {name}", sparse_slopes(*shape), ours, {}, expected)
    return replace(case, targets=[Within(1.2, PLAIN)], yardsticks={PLAIN: fit}, budget=0.4)


SHAPES = {(1_000_000, 20): 80, (200_000, 100): 50, (20_000, 500): 15}
PEERS = {"scikit-learn": scikit_learn, "glmnet": glmnet, "adelie": adelie}
IN_MEMORY = [
    Case(
        shape_name(*shape),
        sparse_slopes(*shape),
        path,
        PEERS,
        least_error,
        [Faster(times)],
        {PLAIN: fit},
        tolerance=0.02,
        budget=0.5,
    )
    for shape, times in SHAPES.items()
]
FROM_FILES = [
    Case(
        name,
        csv.file_of(form),
        path_of_file,
        {},
        error_of_sample,
        [Within(1.5, PLAIN)],
        {PLAIN: csv.fit},
        tolerance=0.02,
        budget=0.6,
    )
    for name, (form, _) in csv.FORMS.items()
    if form.key in ("decimals", "digits", "wide")
]
SINGLE = [
    case
    for shape in SHAPES
    for case in (single(shape, "lasso", lasso=0.01), single(shape, "positive", positive=True))
]
TABLES = [
    Table("The lasso, cross-validated over 100 penalties", IN_MEMORY),
    Table("The lasso, cross-validated from a CSV file of 0.4 GB", FROM_FILES),
    Table("One lasso or non-negative fit", SINGLE),
]
