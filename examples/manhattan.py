"""Manhattan rents on size and building age, as a plane, and the same fit by gradient descent.

The listings are StreetEasy's, from June 2016. Codecademy publishes them under CC BY 4.0 as
streeteasy/manhattan.csv in https://github.com/Codecademy/datasets
"""

import argparse

import gramfit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="where manhattan.csv is")
path = parser.parse_args().path

moments = gramfit.moments(path, "rent", ["size_sqft", "building_age_yrs"])
model = moments.fit()
print(model.summary())

flat = {"size_sqft": [700], "building_age_yrs": [30]}
[[rent, lower, upper]] = model.predict(flat, interval="prediction")
print(
    f"\n700 square feet, 30 years old: ${rent:,.0f} a month (95%: ${lower:,.0f} to ${upper:,.0f})"
)

descent = moments.descend()
print(f"\n{descent}")

model.plot(path).savefig("manhattan.png")
descent.plot().savefig("manhattan_descent.png")
print("\nDrew manhattan.png and manhattan_descent.png")
