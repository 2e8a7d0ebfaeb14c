"""How the coefficients follow from the cost, worked in the model's own numbers."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from gramfit.design.names import counted, listed
from gramfit.design.terms import variables_of
from gramfit.errors import GramfitError
from gramfit.inference.quadratic import Quadratic
from gramfit.inference.statistics import Statistics
from gramfit.report.typeset import Equations, Explanation, Math, Matrix, Name, Prose, subscripted
from gramfit.support.tables import DIGITS, number, signed_sum

Parts = list[Prose | Equations]

# A system with more unknowns than this is shown by its first few and its last.
MAX_SHOWN = 6
DOTS = "…"


def explain(model: Statistics) -> Explanation:
    model.record.require_factor("the derivation")
    if not model.rank:
        raise GramfitError("there is nothing to derive: every term is aliased")
    positions = range(len(model.responses))
    return Explanation([part for at in positions for part in _Derivation(model, at).parts()])


class _Derivation:
    """Regressors are numbered from 1 and the intercept is 0, with aliased terms left out."""

    def __init__(self, model: Statistics, response: int) -> None:
        self.model, self.moments = model, Quadratic.of(model.record, response)
        self.intercept = model.record.design.intercept
        self.columns = [model.record.design.columns[at] for at in self.moments.kept]
        self.response = Name(model.responses[response])
        self.p = p = len(self.columns)
        self.unknowns = list(range(not self.intercept, p + 1))
        coef = model.record.solution.coef[:, response]
        self.coef = dict(zip(self.unknowns, coef[~np.isnan(coef)].tolist(), strict=True))
        self.rss = model.record.solution.rss[response]
        # Rows and columns 0 to p are XᵀX, and the last holds Xᵀy and yᵀy.
        self.raw = self.moments.raw
        self.gram = self.raw[:-1, :-1] + np.diag([0] + [model.ridge] * p)
        self.w, self.weighted = ("", "") if model.weights is None else ("w", "weighted ")
        # Far from zero, the information is in the later digits of the sums.
        varies = self.moments.norm > 0
        offset = np.abs(self.moments.mean[varies] / self.moments.std[varies]).max(initial=0)
        self.digits = min(15, DIGITS + 2 * int(math.log10(max(offset, 1))))

    def parts(self) -> Parts:
        steps = self._by_hand() if self.p <= 1 else self._by_matrix()
        return [*self._setting(), *steps, *self._result()]

    def _setting(self) -> Parts:
        pieces = [Math("y"), " is ", self.response]
        for j in _shown(range(1, self.p + 1)):
            pieces += [", ", Math(DOTS)] if j is None else [", ", *self._defined(j)]
        if self.model.weights is not None:
            pieces += [", and the weight ", Math("w"), " is ", Name(self.model.weights)]
        parts: Parts = [Prose(f"Over {counted(self.model.n, 'row')}, ", *pieces, ".")]
        if aliased := self.model.aliased:
            names = Name(listed(aliased, str))
            parts.append(Prose("Left out, because earlier terms determine them: ", names, "."))
        return parts

    def _by_hand(self) -> Parts:
        betas = {j: subscripted("β", j) for j in self.unknowns}
        cost = f"J({', '.join(betas.values())})"
        residual = " − ".join(["y", *(beta + "x" * j for j, beta in betas.items())])
        penalty = " + λβ₁²" if self.model.ridge and self.p else ""
        products = [(0, 0, "β₀²"), (0, 1, "β₀β₁"), (1, 1, "β₁²")]
        expanded = [
            (self.raw[-1, -1], ""),
            *((-2 * self.raw[j, -1], beta) for j, beta in betas.items()),
            *((self.gram[i, j] * (1 + j - i), s) for i, j, s in products if {i, j} <= {*betas}),
        ]
        derivatives, normal = [], []
        for i, beta in betas.items():
            left = [(self.gram[i, j], betas[j]) for j in betas]
            doubled = [(-2 * self.raw[i, -1], ""), *((2 * value, s) for value, s in left)]
            derivatives.append(f"∂J/∂{beta} = {self._sum(doubled)}")
            normal.append(f"{self._sum(left)} = {self._number(self.raw[i, -1])}")
        return [
            self._cost_in_words(),
            Equations(f"{cost} = Σ {self.w}({residual})²{penalty}"),
            Prose("Multiplied out, it needs only these sums over the rows:"),
            Equations(*self._sums(), f"{cost} = {self._sum(expanded)}"),
            Prose("2. The cost is a bowl. At its lowest point, every partial derivative is zero:"),
            Equations(*(f"{line} = 0" for line in derivatives)),
            Prose("3. Halved and rearranged, these are the normal equations:"),
            Equations(*normal),
            Prose("4. Their solution is:"),
            Equations(*self._closed_form()),
        ]

    def _sums(self) -> list[str]:
        w = self.w
        labels = {(0, 0): "Σw" if w else "n", (0, -1): f"Σ{w}y"} if self.intercept else {}
        if self.p:
            labels |= {(0, 1): f"Σ{w}x"} if self.intercept else {}
            labels |= {(1, 1): f"Σ{w}x²", (1, -1): f"Σ{w}xy"}
        labels[-1, -1] = f"Σ{w}y²"
        return [f"{label} = {self._number(self.raw[at])}" for at, label in labels.items()]

    def _closed_form(self) -> list[str]:
        w, shown, ridge = self.w, self._number, self.model.ridge
        if not self.p:
            return [f"β₀ = mean(y) = {shown(self.coef[0])}"]
        slope = self.coef[1]
        if not self.intercept:
            below = f"(Σ{w}x² + λ)" if ridge else f"Σ{w}x²"
            ratio = f"{shown(self.raw[1, -1])} / {shown(self.gram[1, 1])}"
            return [f"β₁ = Σ{w}xy / {below} = {ratio} = {shown(slope)}"]
        # As in `Moments.cov`, weights count as if scaled to a mean of 1.
        divisor = self.moments.weight * max(self.model.n - 1, 1) / self.model.n
        variance, covariance = (self.moments.centred[0] + [ridge, 0]) / divisor
        below = f"(var(x) + λ/{shown(divisor)})" if ridge else "var(x)"
        mean_x, mean_y = self.moments.mean
        values = f"{shown(mean_y)} − {self._factor(slope)} × {self._factor(mean_x)}"
        return [
            f"β₁ = cov(x, y) / {below} = {shown(covariance)} / {shown(variance)} = {shown(slope)}",
            f"β₀ = mean(y) − β₁ mean(x) = {values} = {shown(self.coef[0])}",
        ]

    def _by_matrix(self) -> Parts:
        w, shown = self.w.upper(), _shown(self.unknowns)
        gram = f"(Xᵀ{w}X + λD)" if self.model.ridge else f"Xᵀ{w}X"
        penalty = " + λθᵀDθ" if self.model.ridge else ""

        def vector(cells: Iterable[str]) -> Matrix:
            by_unknown = dict(zip(self.unknowns, cells, strict=True))
            return [[DOTS if j is None else by_unknown[j]] for j in shown]

        cells = [
            [DOTS if i is None or j is None else self._number(self.gram[i, j]) for j in shown]
            for i in shown
        ]
        theta = vector(subscripted("θ", j) for j in self.unknowns)
        right = vector(self._number(self.raw[j, -1]) for j in self.unknowns)
        notation = [Math("X"), " has a column for each regressor"]
        notation += [", after a column of ones"] * self.intercept
        notation += ["; ", Math("W"), " is the diagonal matrix of weights"] * bool(w)
        if self.model.ridge:
            notation += ["; ", Math("D"), " is diagonal, with 1 for each slope"]
        abridged = f" (abridged from {len(self.unknowns):,} rows)" if None in shown else ""
        normal = Math(f"{gram}θ = Xᵀ{w}y"), f"{abridged}:"
        return [
            Prose(*self._cost_in_words(), " ", *notation, "."),
            Equations(f"J(θ) = (y − Xθ)ᵀ{w}(y − Xθ){penalty}"),
            Prose("2. The cost is a bowl. At its lowest point, the gradient is zero:"),
            Equations(f"∂J/∂θ = −2Xᵀ{w}y + 2{gram}θ = 0"),
            Prose("3. Halved and rearranged, these are the normal equations, ", *normal),
            Equations((cells, theta, "=", right)),
            Prose("4. A Cholesky factorisation solves them:"),
            Equations((theta, "=", vector(map(self._number, self.coef.values())))),
        ]

    def _result(self) -> Parts:
        shown = _shown(self.unknowns)
        terms = [(0.0, DOTS) if j is None else (self.coef[j], self._x(j)) for j in shown]
        is_flat = self.model.record.design.is_plain
        shape = {1: "line", 2: "plane"}.get(self.p, "model") if is_flat else "model"
        left = f"It leaves a {self.weighted}sum of squared residuals of "
        meanings = self._meanings()
        if self.intercept and self.p:
            where = "Where ", Name(self.columns[0].name), " is 0"
            opening = where if self.p == 1 else ("Where every regressor is 0",)
            value = Math(self._number(self.coef[0]))
            meanings.append(Prose(*opening, f", the {shape} gives ", value, ": the intercept."))
        return [
            Prose(f"5. So the fitted {shape} is:"),
            Equations(f"y = {self._sum(terms)}"),
            Prose(left, Math(self._number(self.rss)), "."),
            *meanings,
        ]

    def _meanings(self) -> list[Prose]:
        """What each slope says. With x beside x², neither can change while the other is held."""
        terms = dict.fromkeys(column.term for column in self.columns)
        uses = Counter(name for term in terms for name in variables_of(term))
        shared = [name for name, count in uses.items() if count > 1]
        meanings = [
            self._meaning(j)
            for j in _shown(self.unknowns)
            if j and set(shared).isdisjoint(variables_of(self.columns[j - 1].term))
        ]
        if shared:
            advice = ", so no one coefficient gives the effect; compare predictions instead."
            meanings.append(Prose("Several terms change with ", Name(listed(shared, str)), advice))
        return meanings

    def _meaning(self, j: int) -> Prose:
        column, slope = self.columns[j - 1], self.coef[j]
        size = Math(number(abs(slope)))
        change = ["is ", size, " higher" if slope > 0 else " lower"] if slope else ["is the same"]
        others = ", with the other regressors held fixed" if self.p > 1 else ""
        if column.cell and len(column.term) == 1:
            references = self.model.reference_levels
            if column.term.name not in references:
                own = "Rows in ", Name(column.name), " have their own intercept, "
                return Prose(*own, Math(self._number(slope)), ".")
            cause = ["In ", Name(column.name)]
            against = [" than" if slope else " as", " at the reference level "]
            change += [*against, Name(str(references[column.term.name]))]
        else:
            cause = ["For each increase of 1 in ", Name(column.name)]
        return Prose(*cause, ", ", self.response, " ", *change, f", on average{others}.")

    def _cost_in_words(self) -> Prose:
        cost = f"{self.weighted}sum of squared errors"
        words = [f"1. The cost of a choice of coefficients is its {cost}"]
        if self.model.ridge and self.p:
            penalty = Math(f"λ = {self._number(self.model.ridge)}")
            words += [", plus a penalty of ", penalty, " times each squared slope"]
        return Prose(*words, ".")

    def _defined(self, j: int) -> list[str]:
        return [Math(self._x(j)), " is ", Name(self.columns[j - 1].name)]

    def _x(self, j: int) -> str:
        return "" if j == 0 else "x" if self.p == 1 else subscripted("x", j)

    def _number(self, value: float) -> str:
        text = number(value, self.digits)
        return "−" + text[1:] if text.startswith("-") else text

    def _factor(self, value: float) -> str:
        return f"({self._number(value)})" if value < 0 else self._number(value)

    def _sum(self, terms: Iterable[tuple[float, str]]) -> str:
        """Multiples of symbols, such as −42 + 6β₀ + 12β₁."""
        return signed_sum((value, self._multiple(abs(value), symbol)) for value, symbol in terms)

    def _multiple(self, size: float, symbol: str) -> str:
        text = self._number(size)
        if symbol == DOTS or (symbol and text == "1"):
            return symbol
        return f"{text} {symbol}" if symbol and "e" in text else text + symbol


def _shown(indices: Sequence[int]) -> list[int | None]:
    """The indices, with None in place of the middle ones if there are too many."""
    if len(indices) <= MAX_SHOWN:
        return [*indices]
    return [*indices[: MAX_SHOWN - 2], None, indices[-1]]
