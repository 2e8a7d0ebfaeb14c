"""Least squares in exact fractions: the answers that the tests compare with."""

import math
from fractions import Fraction

import numpy as np


def exact_columns(values):
    """The columns of an array as lists of integers, each with its denominator."""
    values = np.asarray(values, dtype=np.float64)
    for column in values.reshape(len(values), -1).T.tolist():
        ratios = [value.as_integer_ratio() for value in column]
        denominator = max(ratio[1] for ratio in ratios)
        yield [top * (denominator // bottom) for top, bottom in ratios], denominator


def exact_gram(values, weights=None):
    """The weighted cross-products of the columns of `values`."""
    columns = list(exact_columns(values))
    [(w, w_scale)] = exact_columns(np.ones(len(values)) if weights is None else weights)
    gram = [[None] * len(columns) for _ in columns]
    for i, (a, a_scale) in enumerate(columns):
        weighted = [p * q for p, q in zip(w, a, strict=True)]
        for j, (b, b_scale) in enumerate(columns[: i + 1]):
            total = sum(p * q for p, q in zip(weighted, b, strict=True))
            gram[i][j] = gram[j][i] = Fraction(total, w_scale * a_scale * b_scale)
    return gram


def exact_inverse(matrix):
    """Gauss-Jordan elimination, for a positive definite matrix."""
    size = len(matrix)
    rows = [[*row, *(Fraction(i == j) for j in range(size))] for i, row in enumerate(matrix)]
    for i in range(size):
        rows[i] = [value / rows[i][i] for value in rows[i]]
        for k in range(size):
            if k != i:
                rows[k] = [a - rows[k][i] * b for a, b in zip(rows[k], rows[i], strict=True)]
    return [row[size:] for row in rows]


def root(value):
    """The square root of a fraction of any size, as a float."""
    shift = (value.numerator.bit_length() - value.denominator.bit_length()) // 2
    return math.ldexp(math.sqrt(value / Fraction(4) ** shift), shift)


class ExactFit:
    """The exact solution for float64 data of full rank. The intercept comes first."""

    def __init__(self, x, y, weights=None, intercept=True):
        ones = [np.ones(len(y))] if intercept else []
        *rows, last = exact_gram(np.column_stack([*ones, x, y]), weights)
        self.inverse = exact_inverse([row[:-1] for row in rows])
        xty, yty = last[:-1], last[-1]
        self.fractions = [sum(a * b for a, b in zip(row, xty, strict=True)) for row in self.inverse]
        self.coef = np.array([float(value) for value in self.fractions])
        self.rss = yty - sum(a * b for a, b in zip(self.fractions, xty, strict=True))
        self.tss = yty - xty[0] ** 2 / rows[0][0] if intercept else yty
        self.n = len(y) if weights is None else int(np.count_nonzero(weights))
        self.df_resid = self.n - len(rows)

    @property
    def sigma(self):
        return root(self.rss / self.df_resid)

    @property
    def stderr(self):
        variance = self.rss / self.df_resid
        return np.array([root(variance * row[i]) for i, row in enumerate(self.inverse)])

    @property
    def r2(self):
        return float(1 - self.rss / self.tss)


def digits(found, right):
    """Correct significant digits in the worst entry, at most 15; absolute where `right` is 0."""
    found, right = np.asarray(found, dtype=float), np.asarray(right, dtype=float)
    error = np.max(np.abs(found - right) / np.where(right == 0, 1, np.abs(right)))
    return 0.0 if np.isnan(error) else float(np.clip(-np.log10(max(error, 1e-15)), 0, 15))
