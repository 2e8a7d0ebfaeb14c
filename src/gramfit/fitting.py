"""The two ways in: `fit` and `moments`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gramfit.design.arrays import design_of_arrays
from gramfit.errors import GramfitError
from gramfit.models.model import Model, check_ridge, solved
from gramfit.sums.dense import BadValue, Sums, accumulate, is_one_task

# Sources and the general pass load on first use: a fit of small arrays needs neither.
if TYPE_CHECKING:
    from gramfit.design import Design
    from gramfit.models.moments import Moments


def fit(
    data: Any,
    y: Any,
    x: Any = None,
    *,
    weights: Any = None,
    intercept: bool = True,
    ridge: float = 0.0,
    se: str = "classic",
    cluster: Any = None,
    lags: int | None = None,
    missing: str = "drop",
    threads: int | None = None,
) -> Model:
    """Fit a linear model by least squares, in one pass over the data.

    Args:
        data: An array, a dict of columns, a data frame, one or more CSV or Parquet files, or an
            iterator of tables.
        y: The response: a column's name, a list of names, an array of values, or a formula such
            as "rent ~ size * district".
        x: The names of the regressors; by default every other numeric column. A text column is
            categorical.
        weights: A column's name or an array. Weights are precisions; zero removes a row.
        intercept: Whether to fit a constant term.
        ridge: The penalty on the sum of squared slopes (scikit-learn's alpha).
        se: The standard errors: "classic"; "HC0" to "HC3", for unequal variances; or "HAC" (Newey
            and West's), for serial correlation too. All but the first take a second pass.
        cluster: A column's name or an array, for errors that allow correlation within its groups.
        lags: How many lags "HAC" allows for; by default 4 (n / 100) ** (2 / 9).
        missing: "drop" leaves out rows with missing values, with a warning; "raise" refuses them.
        threads: How many threads to use; by default OMP_NUM_THREADS, or every usable CPU.
    """
    if y is None:
        raise GramfitError("y is needed: give a column's name, an array of values or a formula")
    if type(ridge) is not float or ridge:
        ridge = check_ridge(ridge)
    robust = None
    if se != "classic" or cluster is not None or lags is not None:
        from gramfit.inference.robust import RobustFit

        robust = RobustFit(data, se, cluster, lags, ridge)
    is_usual = robust is None and x is threads is None and missing == "drop"
    if is_usual and (small := _sum_small_arrays(data, y, weights, bool(intercept), False)):
        return solved(small[0], small[1], ridge)
    from gramfit.design.choosing import choose
    from gramfit.models.moments import warn_of_dropped
    from gramfit.sums.gathering import gather
    from gramfit.sums.named import coded

    labels = None if cluster is None else {"cluster": cluster}
    source, design, notes = choose(data, y, x, weights=weights, intercept=intercept, labels=labels)
    if not design.responses:
        raise GramfitError(f'the formula {y!r} has no response; write it as "y ~ x"')
    design, sums, missing_counts = (robust.gather if robust else gather)(
        source, design, missing, threads
    )
    if design.categories and sums.n:
        sums = coded(sums, design, design)
    if sums.n:
        warn_of_dropped(sums, missing_counts)
    model = solved(design, sums, ridge, missing_counts, (*source.notes, *notes), threads)
    return robust.finish(model, source, threads) if robust else model


def moments(
    data: Any,
    y: Any = None,
    x: Any = None,
    *,
    weights: Any = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
) -> Moments:
    """Sum the data into `Moments`, which merge with `+` and fit any sub-model without the rows.

    The arguments are those of `fit`. Without `y`, the columns are only summed, as for correlations.
    """
    from gramfit.models.moments import Moments, warn_of_dropped

    is_usual = x is threads is None and missing == "drop"
    if is_usual and (small := _sum_small_arrays(data, y, weights, bool(intercept), True)):
        return Moments(*small, {}, ())
    from gramfit.design.choosing import choose
    from gramfit.sums.gathering import gather

    source, design, notes = choose(data, y, x, weights=weights, intercept=intercept)
    if not design.terms and not design.responses:
        raise GramfitError("there are no columns to sum")
    design, sums, missing_counts = gather(source, design, missing, threads, cross_responses=True)
    warn_of_dropped(sums, missing_counts)
    return Moments(design, sums, missing_counts, (*source.notes, *notes))


def _sum_small_arrays(
    x: Any, y: Any, weights: Any, intercept: bool, cross_responses: bool
) -> tuple[Design, Sums] | None:
    """The sums of small, clean arrays. None leaves anything else to the general path to explain."""
    design = design_of_arrays(x, y, weights, intercept)
    if design is None:
        return None
    n_responses = len(design.responses)
    width = len(design.terms) + n_responses
    if not is_one_task(len(x), width, width if cross_responses else len(design.terms)):
        return None
    try:
        columns = [x, y] if n_responses else [x]
        judged = 0 if cross_responses else n_responses  # as in `gather`
        sums = accumulate(columns, weights, judged, False, 1, cross_responses)
    except BadValue:
        return None
    return None if sums.n_dropped else (design, sums)
