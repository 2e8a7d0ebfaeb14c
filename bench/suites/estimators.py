"""`gramfit.sklearn` beside the classes that it replaces, given the same parameters and folds."""

from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np

from bench.contenders import fit
from bench.harness import Call, Case, Faster, Table, Within
from bench.problems import Problem, shape_name
from bench.suites.penalties import PLAIN, SHAPES, path, sparse_slopes

PATH = "fit_path"


def fitted(package: str, name: str, answer, ways: list[dict], **parameters):
    """A contender that fits in each of `ways`, which are further parameters."""

    def contender(problem: Problem) -> list[Call]:
        kind = getattr(import_module(package), name)
        fits = [partial(kind(**parameters, **way).fit, y=problem.y) for way in ways]
        # Coordinate descent reads columns, and would otherwise be timed copying them.
        x = np.asfortranarray(problem.x) if "precompute" in ways[0] else problem.x
        return [Call(partial(each, x), answer) for each in fits]

    return contender


def case(shape, name, answer, targets, their_ways=({},), label="", **parameters) -> Case:
    ours = fitted("gramfit.sklearn", name, answer, [{}], **parameters)
    theirs = fitted("sklearn.linear_model", name, answer, their_ways, **parameters)
    title = f"{shape_name(*shape)}, {label or name}"

    def expected(problem: Problem) -> np.ndarray:
        def find() -> np.ndarray:
            trial = theirs(problem)[0]
            return np.array(trial.answer(trial.run()))

        return problem.store.array(f"estimator-{title}", find)

    peers = {"scikit-learn": theirs}
    yardsticks = {PLAIN: fit} if shape in SHAPES else {}
    return Case(
        title, sparse_slopes(*shape), ours, peers, expected, targets, yardsticks, budget=0.5
    )


def slopes(model) -> np.ndarray:
    return model.coef_


def best_score(model) -> float:
    return model.best_score_


def mean_errors(model) -> np.ndarray:
    return model.mse_path_.mean(axis=1)


def lasso_cv(shape, times: float) -> Case:
    """scikit-learn keeps its default tolerance, so its errors are right only to 1%."""
    ways = [{"precompute": True}, {"precompute": True, "n_jobs": -1}]
    found = case(shape, "LassoCV", mean_errors, [Faster(times)], ways, cv=5)
    return replace(found, tolerance=0.01, yardsticks={PLAIN: fit, PATH: path})


ALPHAS, NEAR_PLAIN = np.logspace(-3, 5, 20), [Within(1.2, PLAIN)]
CONVERGED = [{"precompute": True, "tol": 1e-11, "max_iter": 10**5}]
RIDGE = [
    *(case(shape, "RidgeCV", best_score, [Faster(10)], alphas=ALPHAS) for shape in SHAPES),
    case((200_000, 100), "RidgeCV", best_score, [Faster(10)], label="5 folds", alphas=ALPHAS, cv=5),
]
SINGLE = [
    each
    for shape in SHAPES
    for each in (
        case(shape, "Lasso", slopes, NEAR_PLAIN, CONVERGED, alpha=0.01),
        case(shape, "LinearRegression", slopes, NEAR_PLAIN, label="positive", positive=True),
    )
]
SINGLE += [
    case(shape, "Ridge", slopes, [Faster(1)]) for shape in [(100, 10), (200, 5000), (200, 50_000)]
]
TABLES = [
    Table("RidgeCV over 20 penalties", RIDGE, memory=True),
    Table("LassoCV over 100 penalties", [lasso_cv(*each) for each in SHAPES.items()]),
    Table("One fit by an estimator", SINGLE),
]
