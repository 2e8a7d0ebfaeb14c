"""Write a large CSV file from known coefficients, then fit and draw it without loading it."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import gramfit

BATCH = 100_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("rows", nargs="?", type=int, default=5_000_000)
n_rows = parser.parse_args().rows

random = np.random.default_rng(0)
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "large.csv")
    with path.open("w") as file:
        file.write("a,b,c,y\n")
        for start in range(0, n_rows, BATCH):
            x = random.normal(size=(min(BATCH, n_rows - start), 3))
            y = 1 + x @ [2, -3, 0.5] + random.normal(size=len(x))
            np.savetxt(file, np.column_stack([x, y]), fmt="%.4f", delimiter=",")

    started = time.perf_counter()
    model = gramfit.fit(path, "y")
    seconds = time.perf_counter() - started
    print(f"Fitted {path.stat().st_size / 1e6:,.0f} MB in {seconds:.2f} s.")
    print(f"The rows were made from y = 1 + 2a - 3b + 0.5c, with noise.\n\n{model.summary()}")

    model.plot(path).savefig("large_file.png")
    print("\nDrew large_file.png")
