"""Sales on advertising spend: three points, the line through them, and what it predicts."""

import gramfit

data = {"spend": [1, 2, 3], "sales": [5, 7, 9]}
model = gramfit.fit(data, "sales")
print(model.explain())

[sales] = model.predict({"spend": [4]})
print(
    f"\nAt a spend of 4, the line predicts sales of {sales:g}: the {model.intercept:g} expected "
    f"with no advertising, and {model.slopes[0]:g} for each unit spent. The data stop at a spend "
    "of 3, so this holds only if the trend goes on."
)

model.plot(data).savefig("advertising.png")
model.plot(kind="cost").savefig("advertising_cost.png")
print("Drew advertising.png and advertising_cost.png")
