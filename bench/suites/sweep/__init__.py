"""No slow corner: every feature and interface at three untuned sizes, beside its fastest peer."""

from bench.harness import Table
from bench.suites.sweep import arrays, commands, many_fits, statistics, tables
from bench.suites.sweep.feature import SIZES

FEATURES = [
    feature
    for module in (arrays, tables, statistics, many_fits, commands)
    for feature in module.FEATURES
]
FEATURES.sort(key=lambda feature: (feature.columns, feature.thinning))  # neighbours share data
TABLES = [
    Table(
        f"Every feature, {size} inputs",
        [feature.case(size) for feature in FEATURES],
        ranked=True,
    )
    for size in SIZES
]
