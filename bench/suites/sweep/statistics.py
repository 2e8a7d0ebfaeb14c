"""What is read from a fit. Each time includes the fit, except for predictions."""

import io
import pickle

import numpy as np

from bench.contenders import feols
from bench.harness import Call
from bench.problems import Problem, with_groups
from bench.suites.sweep.arrays import in_float32
from bench.suites.sweep.feature import Feature, answer_of, solution

LAGS = 3


def ours(job, answer=lambda result: result):
    """`job` gets the gramfit module and the problem as a dict of columns."""

    def contender(problem):
        import gramfit

        data = problem.columns()
        return Call(lambda: job(gramfit, data), answer)

    return contender


def statsmodels(job, answer=lambda result: result):
    """`job` gets the unfitted model."""

    def contender(problem):
        from statsmodels.regression.linear_model import OLS

        a, y = problem.design, problem.y
        return Call(lambda: job(OLS(y, a, hasconst=True)), answer)

    return contender


def versus(name, our_job, peer, peer_name="statsmodels", **options):
    """A feature whose peer also gives the right answer."""
    options = {"expected": answer_of(peer), "thinning": 10} | options
    return Feature(name, our_job, {peer_name: peer}, **options)


def robust(kind, cov_kwds=None, **options):
    return versus(
        f"{kind} errors",
        ours(lambda gramfit, data: gramfit.fit(data, "y", se=kind, **options).stderr),
        statsmodels(lambda model: model.fit("qr", cov_type=kind, cov_kwds=cov_kwds).bse),
    )


def clustered(gramfit, data):
    return gramfit.fit(data, "y", [name for name in data if name[0] == "x"], cluster="g").stderr


def pyfixest_clustered(problem):
    formula = f"y ~ {' + '.join(problem.names)}"
    return Call(feols(formula, problem.pandas(), {"CRV1": "g"}), lambda model: model.se())


def statsmodels_anova(problem):
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import anova_lm

    formula, frame = f"y ~ {' + '.join(problem.names)}", problem.pandas()
    return Call(lambda: anova_lm(ols(formula, frame).fit("qr"))["sum_sq"])


def our_comparison(gramfit, data):
    return gramfit.fit(data, "y", ["x0"]).compare(gramfit.fit(data, "y"))


def statsmodels_comparison(model):
    smaller = type(model)(model.endog, model.exog[:, :2], hasconst=True)
    return model.fit("qr").compare_f_test(smaller.fit("qr"))[0]


def inverse_correlations(problem):
    return Call(lambda: np.diag(np.linalg.inv(np.corrcoef(problem.x, rowvar=False))))


def corrcoef(problem):
    table = np.vstack([problem.x.T, problem.y])
    return Call(lambda: np.corrcoef(table))


def merged_submodel(gramfit, data):
    first = {name: column[: len(column) // 3] for name, column in data.items()}
    rest = {name: column[len(column) // 3 :] for name, column in data.items()}
    return (gramfit.moments(first, "y") + gramfit.moments(rest, "y")).fit(x=["x0", "x1"]).coef


def numpy_submodel(problem):
    parts = np.split(np.column_stack([problem.design, problem.y]), [len(problem.y) // 3])

    def run():
        gram = sum(part.T @ part for part in parts)
        return np.linalg.solve(gram[:3, :3], gram[:3, -1])

    return Call(run)


def predicted(**options):
    def contender(problem):
        import gramfit

        model = gramfit.fit(problem.x, problem.y)
        return Call(lambda: model.predict(problem.x, **options), last_rows)

    return contender


def predicted_from(frame_of):
    def contender(problem):
        import gramfit

        frame = frame_of(problem)
        model = gramfit.fit(frame, "y")
        return Call(lambda: model.predict(frame), last_rows)

    return contender


def polars_expression(problem):
    import polars as pl

    frame, (c, *b) = problem.polars(), solution(problem)
    fit = sum((pl.col(name) * slope for name, slope in zip(problem.names, b, strict=True)), c)
    return Call(lambda: frame.select(fit).to_series().to_numpy(), last_rows)


def pandas_product(problem):
    frame, names, (c, *b) = problem.pandas(), problem.names, solution(problem)
    b = np.array(b)
    return Call(lambda: frame[names].to_numpy() @ b + c, last_rows)


def last_rows(values):
    return values[-20:]


def matrix_product(problem):
    x, (c, *b) = problem.x, solution(problem)
    b, c = np.array(b, x.dtype), x.dtype.type(c)
    return Call(lambda: x @ b + c, last_rows)


def statsmodels_intervals(problem):
    fitted = statsmodels(lambda model: model.fit("qr"))(problem).run()

    def run():
        prediction = fitted.get_prediction(problem.design)
        return prediction.predicted_mean, prediction.conf_int(obs=True)

    return Call(run, lambda parts: last_rows(np.column_stack(parts)))


def reloaded(problem):
    import gramfit

    model, path = gramfit.fit(problem.x, problem.y), problem.store.path("reloaded.json")

    def run():
        model.save(path)
        return gramfit.load(path).coef

    return Call(run)


def statsmodels_reloaded(problem):
    fitted = statsmodels(lambda model: model.fit("qr"))(problem).run()
    fitted.remove_data()
    path = problem.store.path("reloaded.pickle")

    def run():
        fitted.save(path)
        return pickle.loads(path.read_bytes()).params

    return Call(run)


def our_picture(gramfit, data):
    gramfit.fit(data, "y", ["x0"]).plot(data).savefig(io.BytesIO(), format="png", dpi=100)


def matplotlib_picture(problem):
    from matplotlib.figure import Figure

    x, y = problem.x[:, 0].copy(), problem.y

    def run():
        figure = Figure()
        axes = figure.add_subplot(xlabel="x0", ylabel="y")
        axes.plot(x, y, ".")
        slope, intercept = np.polyfit(x, y, 1)
        axes.axline((0, intercept), slope=slope)
        figure.savefig(io.BytesIO(), format="png", dpi=100)

    return Call(run)


def of_fit(read):
    return ours(lambda gramfit, data: read(gramfit.fit(data, "y")))


FEATURES = [
    versus(
        "confidence intervals",
        of_fit(lambda m: m.conf_int()),
        statsmodels(lambda m: m.fit("qr").conf_int()),
    ),
    versus(
        "summary",
        of_fit(lambda m: str(m.summary())),
        statsmodels(lambda m: str(m.fit("qr").summary(slim=True))),
        expected=None,
    ),
    versus("ANOVA", of_fit(lambda m: m.anova().sum_sq), statsmodels_anova),
    versus(
        "hypothesis test",
        of_fit(lambda m: m.test("x0 = x1").fvalue),
        statsmodels(lambda m: m.fit("qr").f_test([0, 1, -1, 0, 0, 0, 0, 0]).fvalue),
    ),
    versus(
        "nested models",
        ours(our_comparison, lambda test: test.fvalue),
        statsmodels(statsmodels_comparison),
    ),
    versus("VIF", of_fit(lambda m: m.vif().vif[1:]), inverse_correlations, "NumPy", thinning=1),
    robust("HC0"),
    robust("HC3"),
    robust("HAC", {"maxlags": LAGS}, lags=LAGS),
    versus(
        "clustered errors",
        ours(clustered),
        pyfixest_clustered,
        "pyfixest",
        vary=lambda problem: with_groups(problem, 331),
    ),
    versus(
        "diagnose",
        ours(lambda gramfit, data: gramfit.fit(data, "y").diagnose(data).cooks_distance, last_rows),
        statsmodels(lambda m: m.fit("qr").get_influence().cooks_distance[0], last_rows),
    ),
    versus(
        "correlations",
        ours(lambda gramfit, data: gramfit.moments(data, "y").corr),
        corrcoef,
        "numpy.corrcoef",
        thinning=1,
    ),
    versus("merge and sub-model", ours(merged_submodel), numpy_submodel, "NumPy", thinning=1),
    versus("predict", predicted(), matrix_product, "X @ b + c", thinning=1),
    versus(
        "predict, float32",
        predicted(),
        matrix_product,
        "X @ b + c",
        vary=in_float32,
        tolerance=1e-5,
        thinning=1,
    ),
    versus("predict, pandas", predicted_from(Problem.pandas), pandas_product, "NumPy", thinning=1),
    versus(
        "predict, polars", predicted_from(Problem.polars), polars_expression, "polars", thinning=1
    ),
    versus("predict, intervals", predicted(interval="prediction"), statsmodels_intervals),
    versus("save and load", reloaded, statsmodels_reloaded),
    versus("plot", ours(our_picture), matplotlib_picture, "matplotlib", expected=None),
    Feature("explain", of_fit(lambda m: str(m.explain())), {}, expected=None),
    Feature(
        "descend",
        ours(lambda gramfit, data: gramfit.moments(data, "y").descend().coef),
        {},
        tolerance=1e-5,
    ),
]
