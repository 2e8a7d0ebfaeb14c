"""Arithmetic on columns, one row at a time.

An expression is plain data: a column's name, a number, or a tuple of a function's name and its
arguments. Only the functions listed here can be called, so a saved model holds no code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

Expression: TypeAlias = "str | float | tuple[Any, ...]"

MAX_DEPTH = 100

FUNCTIONS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for group in (
        "log log2 log10 log1p exp exp2 expm1 sqrt cbrt square power abs sign floor ceil",
        "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh",
        "minimum maximum hypot",
    )
    for name in group.split()
}
OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.remainder,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
CALLABLE = FUNCTIONS | OPERATORS

# These can give a number where an argument is NaN, and would hide a missing value.
_HIDE_NAN = {"power", "hypot", "<", "<=", ">", ">=", "==", "!="}


def evaluate(expression: Expression, columns: Mapping[str, NDArray[Any]]) -> Any:
    """The values in float64, so that integers cannot wrap. The caller silences NumPy's warnings."""
    if isinstance(expression, str):
        return np.asarray(columns[expression], np.float64)
    if not isinstance(expression, tuple):
        return expression
    function = expression[0]
    arguments = [evaluate(argument, columns) for argument in expression[1:]]
    if function == "power" and isinstance(arguments[1], float) and arguments[1].is_integer():
        values = _whole_power(*arguments)
    else:
        values = np.asarray(CALLABLE[function](*arguments), np.float64)
    if function in _HIDE_NAN:
        for argument in arguments:
            if (missing := np.isnan(argument)).any():
                values = np.where(missing, np.nan, values)
    return values


def _whole_power(base: Any, exponent: float) -> Any:
    """`np.power`, which is many times slower on negative numbers."""
    if exponent == 2:
        return np.square(base)
    sizes = np.power(np.abs(base), exponent)
    return np.copysign(sizes, base) if exponent % 2 else sizes


def columns_of(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, tuple):
        for argument in expression[1:]:
            yield from columns_of(argument)


def renamed(expression: Expression, rename: Callable[[str], str]) -> Expression:
    if isinstance(expression, str):
        return rename(expression)
    if isinstance(expression, tuple):
        return (expression[0], *(renamed(argument, rename) for argument in expression[1:]))
    return expression
