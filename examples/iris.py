"""Sepal width on sepal length: one line for all irises slopes down, yet each species' slopes up."""

from pathlib import Path

import gramfit

iris = Path(__file__).with_name("iris.csv")

together = gramfit.fit(iris, "sepal_width", ["sepal_length"])
print(f"All flowers together: slope {together.slopes[0]:.3f}\n")

by_species = gramfit.fit_by(iris, "sepal_width", ["sepal_length"], by="species")
print(by_species.summary())

by_species.plot(iris).savefig("iris.png")
print("\nDrew iris.png")
