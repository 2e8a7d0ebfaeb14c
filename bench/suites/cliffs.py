"""Ordinary jobs of unusual shape: many responses, square and low-rank problems, single rows."""

import warnings

import numpy as np

from bench.harness import Call, Case, Faster, Memory, Table, Within
from bench.problems import shape_name


def responses(rows, columns, count, dtype=float):
    """x, and `count` responses of which a third depend on it."""

    def load(store):
        random, m = np.random.default_rng(0), min(count, store.rows(count))
        x = random.normal(size=(rows, columns))
        y = store.normals(rows * m).reshape(rows, m).copy()
        y[:, ::3] += x.sum(axis=1, keepdims=True)
        return x.astype(dtype), y

    return load


def with_ones(x):
    return np.column_stack([np.ones(len(x)), x])


def coefficients(data):
    x, y = data
    return np.linalg.pinv(with_ones(x)) @ y


def fit(statistic, **options):
    def contender(data):
        import gramfit

        return Call(lambda: getattr(gramfit.fit(*data, **options), statistic))

    return contender


def our_lstsq(data):
    import gramfit

    return Call(lambda: gramfit.lstsq(*data)[0])


def numpy_lstsq(data):
    return Call(lambda: np.linalg.lstsq(*data, rcond=None)[0])


def on_design(contender):
    return lambda data: contender((with_ones(data[0]), data[1]))


def p_values(data):
    from scipy.special import stdtr

    a, y = with_ones(data[0]), data[1]
    inverse, df = np.linalg.inv(a.T @ a), a.shape[0] - a.shape[1]
    coef = inverse @ a.T @ y
    residuals = y - a @ coef
    variances = np.einsum("ij,ij->j", residuals, residuals) / df
    return 2 * stdtr(df, -np.abs(coef) / np.sqrt(np.outer(inverse.diagonal(), variances)))


def hc1_errors(data):
    a, y = with_ones(data[0]), data[1]
    squares = (y - a @ coefficients(data)) ** 2
    return np.sqrt(np.linalg.pinv(a) ** 2 @ squares * len(a) / (a.shape[0] - a.shape[1]))


def by_hand(function):
    return lambda data: Call(lambda: function(data))


def rolling(window):
    def together(data):
        import gramfit

        return Call(lambda: gramfit.fit_rolling(*data, window=window).coef[-1])

    def in_a_loop(data):
        import gramfit

        x, columns = data[0], list(data[1].T.copy())
        return Call(
            lambda: [gramfit.fit_rolling(x, y, window=window) for y in columns],
            lambda fits: np.array([each.coef[-1] for each in fits]).T,
        )

    def last_window(data):
        return coefficients([part[-window:] for part in data])

    return {"ours": together, "peers": {"our loop": in_a_loop}, "expected": last_window}


def prediction(dtype):
    def ours(data):
        import gramfit

        model = gramfit.fit(*data)
        return Call(lambda: model.predict(data[0]))

    def product(data):
        coef = coefficients(data)
        return Call(lambda: data[0] @ coef[1:] + coef[0])

    return Case(
        f"predict {shape_name(20_000, 768)}, 100 responses, {dtype}",
        lambda store: responses(store.rows(20_000), store.columns(768), 100, dtype)(store),
        ours,
        {"NumPy": product},
        lambda data: with_ones(data[0]) @ coefficients(data),
        [Faster(1)],
    )


def wide_groups(store):
    """Three rows in each group, so that the sums outweigh the data."""
    count = store.rows(50_000)
    x = store.normals(3 * count * 100).reshape(-1, 100)
    return x, x.sum(axis=1), np.arange(3 * count) % count


def fit_by(data):
    import gramfit

    warnings.simplefilter("ignore", gramfit.GramfitWarning)
    x, y, keys = data
    return Call(lambda: gramfit.fit_by(x, y, by=keys).n)


def of_rank(rows, columns, rank):
    def load(store):
        random = np.random.default_rng(rank)
        a = random.normal(size=(rows, rank))
        return a if rank == columns else a @ random.normal(size=(rank, columns)), a[:, 0] ** 2

    return Case(
        f"{shape_name(rows, columns)}, rank {rank:,}",
        load,
        our_lstsq,
        {"NumPy": numpy_lstsq},
        lambda data: np.linalg.lstsq(*data, rcond=None)[0],
        [Faster(1)],
    )


def one_row(store):
    x, y = responses(100, 10, 1)(store)
    return x, y[:, 0]


def partial_fit(data):
    from gramfit.sklearn import LinearRegression

    estimator, row = LinearRegression().fit(*data), [part[:1] for part in data]
    return Call(lambda: estimator.partial_fit(*row))


def update_and_solve(data):
    a, y = with_ones(data[0]), data[1]
    gram, moments = a.T @ a, a.T @ y

    def update():
        np.add(gram, np.outer(a[0], a[0]), out=gram)
        np.add(moments, a[0] * y[0], out=moments)
        return np.linalg.solve(gram, moments)

    return Call(update)


TRENDS, LSTSQ = responses(40, 3, 200_000), {"NumPy": on_design(numpy_lstsq)}
FEWER = responses(40, 3, 20_000)
RESPONSES = [
    Case("fit, 200,000 responses", TRENDS, fit("coef"), LSTSQ, coefficients, [Faster(5)]),
    Case("lstsq, the same", TRENDS, on_design(our_lstsq), LSTSQ, coefficients, [Faster(5)]),
    Case(
        "p-values, the same",
        TRENDS,
        fit("pvalues"),
        {"NumPy": by_hand(p_values)},
        p_values,
        [Faster(2)],
    ),
    Case("10,000,000 responses, 10 rows", responses(10, 3, 10**7), fit("coef"), {}, coefficients),
    Case(
        f"rolling, {shape_name(1250, 3)}, 500 responses",
        responses(1250, 3, 500),
        **rolling(250),
        targets=[Faster(1)],
    ),
]
MEMORY = [
    Case(
        "HC1, 20,000 responses",
        FEWER,
        fit("stderr", se="HC1"),
        expected=hc1_errors,
        targets=[Memory(100)],
        isolated=True,
    ),
    Case(
        "windows, 20,000 responses",
        FEWER,
        **rolling(20) | {"peers": {}},
        targets=[Memory(128)],  # twice the results
        isolated=True,
    ),
    Case(
        "50,000 groups of 100 columns",
        wide_groups,
        fit_by,
        expected=lambda data: np.bincount(data[2]),
        targets=[Memory(5000)],  # the sums take 4,200 MB
        isolated=True,
    ),
]
SHAPES = [(30, 30, 30), (300, 300, 300), (1000, 1000, 1000), (550, 500, 500), (500, 500, 250)]
SHAPES += [(100, 3, 2), (1000, 10, 9), (1000, 200, 20), (2000, 500, 250)]
PARTIAL = Case(
    "partial_fit on one row of 10",
    one_row,
    partial_fit,
    yardsticks={"NumPy": update_and_solve},
    targets=[Within(6, "NumPy")],
)
TABLES = [
    Table(f"Many responses, on {shape_name(40, 3)}", RESPONSES),
    Table("Memory of many responses and wide groups", MEMORY, memory=True),
    Table("Square and low-rank lstsq", [of_rank(*shape) for shape in SHAPES]),
    Table("Wide predictions and single rows", [*map(prediction, ["float64", "float32"]), PARTIAL]),
]
