"""The ways in. Small arrays are fitted here; anything else goes to `gramfit.pipeline`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

import gramfit
from gramfit.design.arrays import array_of_list
from gramfit.errors import warn
from gramfit.estimators.penalty import NO_PENALTY, checked_penalty
from gramfit.inference.record import is_wide_ridge, solved
from gramfit.inference.remarks import MAX_CONDITION, cautions_of_model
from gramfit.results.model import Model
from gramfit.sums.arrays import sum_arrays

if TYPE_CHECKING:  # the package loads these on first use: a fit of small arrays needs none
    import gramfit.pipeline
    from gramfit.results.grouped import GroupedFit
    from gramfit.results.moments import GroupedMoments, Moments
    from gramfit.results.rolling import RollingFit


def fit(
    data: Any,
    y: Any,
    x: Any = None,
    *,
    weights: Any = None,
    intercept: bool = True,
    absorb: Any = None,
    ridge: Any = 0.0,
    lasso: float = 0.0,
    positive: bool = False,
    standardize: bool = False,
    se: str = "classic",
    cluster: Any = None,
    lags: int | None = None,
    where: str | None = None,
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
        absorb: Factors whose effects are fitted without a coefficient for each level: names, as in
            ["firm", "industry^year"], or arrays. A formula has them after a bar, and instruments
            last: "y ~ x | firm + year | price ~ tariff".
        ridge: The penalty on the sum of squared slopes (the alpha of scikit-learn's `Ridge`), or
            one for each response.
        lasso: The penalty on the sum of absolute slopes (the alpha of scikit-learn's `Lasso`).
        positive: Whether to keep every slope at zero or above.
        standardize: Whether the penalties apply to the slopes of standardised columns. The
            coefficients are in the data's units either way.
        se: The standard errors: "classic"; "HC0" to "HC3", for unequal variances; or "HAC" (Newey
            and West's), for serial correlation too. All but the first take a second pass.
        cluster: A column's name or an array, for errors that allow correlation within its groups;
            or a list of them, to cluster in several dimensions.
        lags: How many lags "HAC" allows for; by default 4 (n / 100) ** (2 / 9).
        where: A condition that rows must meet, such as "year >= 2015 & country == 'KR'".
        missing: "drop" leaves out rows with missing values, with a warning; "raise" refuses them.
        threads: How many threads to use; by default OMP_NUM_THREADS, or every usable CPU.
    """
    penalty = NO_PENALTY
    if (
        not (type(ridge) is type(lasso) is float and positive is standardize is False)
        or ridge
        or lasso
    ):
        penalty = checked_penalty(ridge, lasso, positive, standardize)
    is_usual = x is cluster is absorb is lags is None and where is None and y is not None
    if is_usual and se == "classic" and missing in ("drop", "raise"):
        if type(data) is list:
            data, y = array_of_list(data), array_of_list(y)
        is_plain = penalty is NO_PENALTY or (
            penalty.plain_ridge is not None and not is_wide_ridge(data, penalty)
        )
        small = is_plain and sum_arrays(data, y, weights, bool(intercept), False, threads)
        if small and (missing == "drop" or not small[1].n_dropped):
            design, sums, counts = small
            record = solved(design, sums, penalty, counts, threads)
            solution = record.solution
            is_doubtful = solution.condition > MAX_CONDITION or solution.rank < len(solution.coef)
            if is_doubtful or counts.dropped or not solution.squares.item(0):  # a perfect fit
                for caution in (*counts.cautions, *cautions_of_model(record)):
                    warn(caution)
            return Model(record)
    options = weights, intercept, where, missing, threads, penalty, se, cluster, lags, absorb
    return gramfit.pipeline.fit(data, y, x, gramfit.pipeline.Options(*options))


@overload
def moments(
    data: Any, y: Any = None, x: Any = None, *, by: None = None, **options: Any
) -> Moments: ...
@overload
def moments(
    data: Any, y: Any = None, x: Any = None, *, by: Any, **options: Any
) -> GroupedMoments: ...
def moments(  # type: ignore[misc]
    data: Any,
    y: Any = None,
    x: Any = None,
    *,
    by: Any = None,
    weights: Any = None,
    intercept: bool = True,
    where: str | None = None,
    missing: str = "drop",
    threads: int | None = None,
) -> Moments | GroupedMoments:
    """Sum the data into `Moments`, which merge with `+` and fit any sub-model without the rows.

    The arguments are those of `fit`. Without `y`, the columns are only summed, as for correlations.
    With `by`, as in `fit_by`, the result is `GroupedMoments`.
    """
    options = gramfit.pipeline.Options(weights, intercept, where, missing, threads)
    return gramfit.pipeline.moments(data, y, x, options, by)


def fit_by(
    data: Any,
    y: Any,
    x: Any = None,
    *,
    by: Any,
    weights: Any = None,
    intercept: bool = True,
    absorb: Any = None,
    ridge: Any = 0.0,
    lasso: float = 0.0,
    positive: bool = False,
    standardize: bool = False,
    se: str = "classic",
    cluster: Any = None,
    lags: int | None = None,
    where: str | None = None,
    missing: str = "drop",
    threads: int | None = None,
) -> GroupedFit:
    """Fit each group of rows as `fit` would, all in the same passes. Rows may come in any order.

    Args:
        by: The key that says which group a row is in: a column's name, a list of names, an
            array of values, or a list of such arrays. A row without a key is dropped as missing.

    The other arguments are those of `fit`.
    """
    penalty = checked_penalty(ridge, lasso, positive, standardize)
    options = weights, intercept, where, missing, threads, penalty, se, cluster, lags, absorb
    return gramfit.pipeline.fit_by(data, y, x, gramfit.pipeline.Options(*options), by)


def fit_rolling(
    data: Any,
    y: Any,
    x: Any = None,
    *,
    window: int | None,
    min_rows: int | None = None,
    weights: Any = None,
    intercept: bool = True,
    absorb: Any = None,
    ridge: Any = 0.0,
    lasso: float = 0.0,
    positive: bool = False,
    standardize: bool = False,
    se: str = "classic",
    cluster: Any = None,
    lags: int | None = None,
    where: str | None = None,
    missing: str = "drop",
    threads: int | None = None,
) -> RollingFit:
    """Fit the window that ends at each row. Each is as accurate as a fresh fit of its rows.

    Args:
        window: The number of rows in a window, counting those that are dropped. None makes every
            window start at the first row.
        min_rows: The fewest usable rows for which a window is fitted; others give NaN. By default
            a window needs its full length, and as many usable rows as there are terms.

    The other arguments are those of `fit`, but the errors can only be classical, and the penalty
    only one ridge.
    """
    penalty = checked_penalty(ridge, lasso, positive, standardize)
    given = weights, intercept, where, missing, threads, penalty, se, cluster, lags, absorb
    options = gramfit.pipeline.Options(*given)
    return gramfit.pipeline.fit_rolling(data, y, x, options, window, min_rows)
