"""scikit-learn's linear models, fitted from moments.

Each class inherits from its namesake, which gives it its parameters, tags and metadata routing, and
leaves to it what moments cannot do better.
"""

from gramfit.errors import import_extra

import_extra("sklearn", "sklearn")

from gramfit.sklearn.lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV  # noqa: E402
from gramfit.sklearn.linear import LinearRegression  # noqa: E402
from gramfit.sklearn.ridge import Ridge, RidgeCV  # noqa: E402

__all__ = ["ElasticNet", "ElasticNetCV", "Lasso", "LassoCV", "LinearRegression", "Ridge", "RidgeCV"]
