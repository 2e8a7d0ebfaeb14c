"""Notes and warnings that every kind of fit gives in the same words."""

import math
from collections.abc import Mapping

from gramfit.design.names import counted, listed

# Past this condition number the accuracy promise no longer holds.
MAX_CONDITION = 1e8
# The sums keep about this many digits, and the solve loses the condition number's twice over.
DIGITS_IN_SUMS = 28


def describe_condition(condition: float) -> list[str]:
    """A caution, if the accuracy promise does not reach this condition number."""
    if not condition > MAX_CONDITION:
        return []
    digits = max(0, round(DIGITS_IN_SUMS - 2 * math.log10(min(condition, 1e99))))
    return [
        f"the regressors are nearly dependent (condition number {condition:.1e}), so about "
        f"{digits} digits of the coefficients are sure; centre them, or leave some out"
    ]


def describe_dropped(n_dropped: int, missing: Mapping[str, int]) -> str:
    columns = [f"{count:,} in {name!r}" for name, count in missing.items()]
    return f"dropped {counted(n_dropped, 'row')} with missing values: {listed(columns, str)}"
