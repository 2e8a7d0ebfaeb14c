"""The whole command that fits a 0.5 GB file and draws it: time and peak memory."""

import json
import sys
from dataclasses import replace

from bench.harness import AtMost, Case, Command, Memory, Table
from bench.problems import coefficients, csv_file, regression, rounded

PROBLEM = regression(6_100_000, 10, "F")
PICTURES = {"a line": 1, "a plane": 2, "observed against fitted": 10}


def data(store):
    problem = rounded(PROBLEM(store))
    return problem, csv_file(problem)


def case(picture, n_regressors):
    def plot(data):
        problem, path = data
        image = problem.store.path(f"plot-{n_regressors}.png")
        image.unlink(missing_ok=True)
        columns = ["-y", "y", "-x", *problem.names[:n_regressors]]
        return Command(
            [sys.executable, "-m", "gramfit", "fit", path, *columns, "--json", "--plot", image],
            lambda output: json.loads(output)["coef"] if image.exists() else [],
        )

    def expected(data):
        return coefficients(replace(data[0], x=data[0].x[:, :n_regressors]))

    return Case(picture, data, plot, expected=expected, targets=[AtMost(3), Memory(400)])


TABLES = [Table("Plotting a 0.5 GB file", [case(*picture) for picture in PICTURES.items()])]
