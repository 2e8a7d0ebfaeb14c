"""What a fit adds to its cost, Σ w e² + ridge Σ b² + 2 lasso Σ w · Σ |b|."""

from __future__ import annotations

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gramfit.errors import GramfitError


class Penalty(NamedTuple):
    """False if it leaves the fit one of plain least squares."""

    # One for all responses, or one for each.
    ridge: float | tuple[float, ...] = 0.0
    lasso: float = 0.0
    # Whether no slope may be negative.
    positive: bool = False
    # Whether b stands for each slope times its column's standard deviation.
    standardize: bool = False

    def __bool__(self) -> bool:
        return bool(self.ridge or self.lasso or self.positive)

    @property
    def plain_ridge(self) -> float | None:
        """The ridge, if that one number is the whole penalty, which every solver can then take."""
        is_plain = not (self.lasso or self.positive or self.standardize)
        return self.ridge if is_plain and isinstance(self.ridge, float) else None

    @property
    def is_ridge(self) -> bool:
        """Whether every response has a ridge, and there is nothing else."""
        every = self.ridge if isinstance(self.ridge, tuple) else (self.ridge,)
        return all(every) and not (self.lasso or self.positive)

    def ridges(self, n_responses: int) -> tuple[float, ...]:
        ridges = self.ridge if isinstance(self.ridge, tuple) else (self.ridge,) * n_responses
        if len(ridges) != n_responses:
            raise GramfitError(
                f"ridge must be one number, or one for each response: {n_responses:,} here, "
                f"not {len(ridges):,}"
            )
        return ridges


NO_PENALTY = Penalty()


def checked_penalty(
    ridge: Any, lasso: Any = 0.0, positive: Any = False, standardize: Any = False
) -> Penalty:
    if isinstance(ridge, list | tuple) or np.ndim(ridge) == 1:
        ridge = tuple(check_strength(each, "ridge") for each in ridge)
        ridge = ridge if any(ridge) else 0.0
    else:
        ridge = check_strength(ridge, "ridge")
    lasso = check_strength(lasso, "lasso")
    for name, value in {"positive": positive, "standardize": standardize}.items():
        if not isinstance(value, int | np.bool_):
            raise GramfitError(f"{name} must be True or False, not {value!r}")
    return Penalty(ridge, lasso, bool(positive), bool(standardize and (ridge or lasso)))


def check_strength(value: Any, name: str) -> float:
    if not isinstance(value, float | Real) or not 0 <= float(value) < np.inf:
        raise GramfitError(f"{name} must be a finite number, zero or more, not {value!r}")
    return float(value)
