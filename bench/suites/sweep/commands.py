"""The command line, start-up included, against the shortest quick script that does the same."""

import json
import sys

import numpy as np

from bench.harness import Command
from bench.problems import coefficients, csv_file, rounded
from bench.suites.sweep.feature import Feature

GRAMFIT = [sys.executable, "-m", "gramfit"]
READ = "import sys, numpy as np, polars as pl; frame = pl.read_csv(sys.argv[1])\n"
FIT = """
table = frame.select(pl.lit(1.0), pl.all()).to_numpy()
gram = table.T @ table
print(np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]).tolist())
"""
CORR = "print(np.corrcoef(frame.to_numpy(), rowvar=False).tolist())"
PREDICT = """
intercept, *slopes = map(float, sys.argv[3:])
terms = (slope * pl.col(f"x{i}") for i, slope in enumerate(slopes))
frame.with_columns(prediction=sum(terms, intercept)).write_csv(sys.argv[2])
"""


def script(code):
    return lambda problem: Command(
        [sys.executable, "-c", READ + code, csv_file(problem)], json.loads
    )


def fit(problem):
    argv = [*GRAMFIT, "fit", csv_file(problem), "-y", "y", "--json"]
    return Command(argv, lambda output: json.loads(output)["coef"])


def corr(problem):
    argv = [*GRAMFIT, "corr", csv_file(problem), "--json"]
    return Command(argv, lambda output: json.loads(output)["corr"])


def last_prediction(path):
    return float(path.read_bytes()[-100:].rpartition(b",")[2])


def predict(problem):
    import gramfit

    model, output = problem.store.path("model.json"), problem.store.path("predicted.csv")
    gramfit.fit(problem.columns(), "y").save(model)
    output.unlink(missing_ok=True)
    argv = [*GRAMFIT, "predict", model, csv_file(problem), "-o", output]
    return Command(argv, lambda _: last_prediction(output))


def predict_script(problem):
    output = problem.store.path("predicted.csv")
    output.unlink(missing_ok=True)
    coef = map(str, coefficients(problem).tolist())
    argv = [sys.executable, "-c", READ + PREDICT, csv_file(problem), output, *coef]
    return Command(argv, lambda _: last_prediction(output))


def command(name, ours, peer, expected):
    return Feature(f"gramfit {name}", ours, {"polars script": peer}, rounded, expected, thinning=4)


FEATURES = [
    command("fit", fit, script(FIT), coefficients),
    command("corr", corr, script(CORR), lambda p: np.corrcoef(p.x, p.y, rowvar=False)),
    command("predict", predict, predict_script, lambda p: p.design[-1] @ coefficients(p)),
]
