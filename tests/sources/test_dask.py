import os
import signal
from contextlib import contextmanager
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit import GramfitError, GramfitWarning


def sample(n_rows=400):
    random = np.random.default_rng(4)
    frame = pd.DataFrame(
        {
            "seconds": 1_800_000_000 + random.uniform(0, 9, n_rows),
            "z": random.normal(size=n_rows),
            "w": random.uniform(0.5, 2, n_rows),
            # Sorted, so that most partitions lack most levels.
            "g": np.sort(random.choice(["a", "b", "c"], n_rows))[::-1],
            "key": random.integers(0, 5, n_rows),
        }
    )
    return frame.assign(y=frame.seconds % 100 + frame.z + random.normal(size=n_rows))


FRAME = sample()
X, Y = FRAME[["seconds", "z"]].to_numpy(), FRAME["y"].to_numpy()


def assert_same(ours, local):
    assert ours.terms == local.terms
    assert_array_equal(ours.n, local.n)
    assert_allclose(ours.coef, local.coef, rtol=1e-11)
    assert_allclose(ours.stderr, local.stderr, rtol=1e-9)


@pytest.mark.parametrize(
    "arguments",
    [{"y": "y"}, {"y": ["y", "z"], "x": ["g"], "weights": "w"}, {"y": "y ~ z * g + log(w)"}],
)
@pytest.mark.filterwarnings("ignore:left out")
def test_a_frame_fits_as_it_does_locally(arguments):
    frame = dd.from_pandas(FRAME, npartitions=20)
    kept = frame.map_partitions(
        lambda part: part[part.index >= 50]
    )  # leaves partitions with no rows
    assert_same(gramfit.fit(kept, **arguments), gramfit.fit(FRAME[50:], **arguments))


def test_series_beside_a_frame():
    frame = dd.from_pandas(FRAME, npartitions=3)
    model = gramfit.moments(frame[["seconds", "z"]], frame.y, weights=frame.w).fit()
    assert_same(model, gramfit.fit(FRAME, "y", ["seconds", "z"], weights="w"))


@pytest.mark.parametrize("y", [Y, da.from_array(Y, 90), da.from_array(np.c_[Y, Y**2], (70, 1))])
def test_arrays_in_any_chunks(y):
    assert_same(gramfit.fit(da.from_array(X, (150, 1)), y), gramfit.fit(X, np.asarray(y)))


def test_arrays_of_unknown_length():
    frame = dd.from_pandas(FRAME, npartitions=3)
    model = gramfit.fit(frame[["seconds", "z"]].to_dask_array(), frame.y.to_dask_array())
    assert_same(model, gramfit.fit(X, Y))


@pytest.mark.parametrize(("x", "by"), [(["z", "g"], "key"), (["seconds"], ["g", "key"])])
def test_groups(x, by):
    fits = gramfit.fit_by(dd.from_pandas(FRAME, npartitions=9), "y", x, by=by)
    local = gramfit.fit_by(FRAME, "y", x, by=by)
    assert fits.keys == local.keys
    assert_same(fits, local)


def test_groups_of_an_array():
    keys = FRAME["key"].to_numpy()
    fits = gramfit.fit_by(da.from_array(X, (150, 2)), Y, by=keys)
    assert_same(fits, gramfit.fit_by(X, Y, by=keys))


def test_a_column_empty_in_one_partition_stays_in_the_fit():
    frame = FRAME[["z", "w", "y"]].assign(z=FRAME.z.where(FRAME.index >= 100))
    with pytest.warns(GramfitWarning, match="100 ") as caught:
        model = gramfit.fit(dd.from_pandas(frame, npartitions=4), "y")
    assert (len(caught), model.missing) == (1, {"z": 100})
    assert_same(model, gramfit.fit(frame[100:], "y"))


def test_errors():
    frame = dd.from_pandas(FRAME.assign(z=FRAME.z.mask(FRAME.index == 363, np.inf)), 10)
    with pytest.raises(GramfitError, match=r"partition 9, row 3: .*'z'"):
        gramfit.fit(frame, "y")
    with pytest.raises(GramfitError, match="y must name a column of the Dask frame"):
        gramfit.fit(frame, Y)
    with pytest.raises(GramfitError, match="399 in y but 400"):
        gramfit.fit(da.from_array(X), Y[1:])
    with pytest.raises(GramfitError, match="y is Dask data"):
        gramfit.fit(X, da.from_array(Y))
    with pytest.raises(GramfitError, match=r"in a partition, row 3: .*'z'"):
        gramfit.fit(FRAME, "y", "z").predict(frame).compute()


def test_columns_of_objects_are_judged_by_their_values():
    objects = FRAME.assign(z=FRAME.z.map(Decimal), y=FRAME.y.astype(object), g=FRAME.g.astype("O"))
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(objects, 4)
        assert_same(gramfit.fit(frame, "y ~ z + g"), gramfit.fit(FRAME, "y ~ z + g"))
        assert_same(gramfit.fit(frame[["z"]], frame.y), gramfit.fit(FRAME, "y", "z"))


def test_predictions_and_residuals_are_lazy():
    def refuse(part):
        raise AssertionError("computed")

    model = gramfit.fit(FRAME, "y ~ z + g")
    frame = dd.from_pandas(FRAME.set_index(FRAME.index * 2), 3)
    model.residuals(frame.map_partitions(refuse, meta=frame))
    residuals = model.residuals(frame).compute()
    assert_array_equal(residuals.index, FRAME.index * 2)
    assert_array_equal(residuals, model.residuals(FRAME))
    limits = model.predict(frame, "confidence").compute()
    assert list(limits) == ["prediction", "lower", "upper"]
    assert_allclose(limits, model.predict(FRAME, "confidence"))


@pytest.mark.parametrize("y", [Y, np.c_[Y, Y**2]])
def test_an_array_gives_arrays_of_the_local_shape(y):
    model, rows = gramfit.fit(X, y), da.from_array(X, (150, 1))
    for lazy, local in [
        (model.predict(rows), model.predict(X)),
        (model.predict(rows, "prediction"), model.predict(X, "prediction")),
        (model.residuals(rows, y), model.residuals(X, y)),
    ]:
        assert lazy.shape == local.shape
        assert_allclose(lazy.compute(), local)


@pytest.fixture(scope="module")
def client():
    options = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with (
        LocalCluster(host="127.0.0.1", n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
        client.wait_for_workers(2, timeout=120)  # closing while one restarts can hang Dask


@contextmanager
def on_cluster(client):
    # By name: a worker that restarts is sent the configuration, and a client cannot be pickled.
    with client.as_current(), dask.config.set(scheduler="distributed"):
        yield


def generated(n_rows, n_columns):
    """Rows that are made on the workers: 12 blocks, with y as the last column."""
    random = da.random.default_rng(1)
    return random.normal(size=(n_rows, n_columns), chunks=(n_rows // 12, n_columns))


def test_the_bytes_moved_grow_with_columns_not_rows(client):
    def count_bytes_sent(dask_worker):
        from distributed.comm import tcp

        to_frames, dask_worker.bytes_sent = tcp.to_frames, 0

        async def counting(*arguments, **options):
            frames = await to_frames(*arguments, **options)
            dask_worker.bytes_sent += sum(memoryview(frame).nbytes for frame in frames)
            return frames

        tcp.to_frames = counting

    def sent_so_far():
        return sum(client.run(lambda dask_worker: dask_worker.bytes_sent).values())

    def bytes_moved(n_rows, n_columns):
        before = sent_so_far()
        with on_cluster(client):
            assert gramfit.fit(generated(n_rows, n_columns), "x0").n == n_rows
        return sent_so_far() - before

    client.run(count_bytes_sent)
    assert bytes_moved(2_400_000, 4) < 500_000  # of 77 MB; mostly Dask's own messages
    table = 16 * 301**2
    assert table < bytes_moved(12_000, 300) < 16 * table


@pytest.mark.parametrize("errors", [{"se": "HC3"}, {"se": "HAC"}, {"cluster": "key"}])
def test_second_passes_on_separate_processes(client, errors):
    frame = dd.from_pandas(FRAME, 7)
    with on_cluster(client):
        model = gramfit.fit(frame, "y ~ z + g", weights="w", where="z < 1", **errors)
        fits = gramfit.fit_by(frame, "y", "z", by="g", **errors)
        residuals = fits.residuals(frame).compute()
    assert_same(model, gramfit.fit(FRAME, "y ~ z + g", weights="w", where="z < 1", **errors))
    assert_same(fits, local := gramfit.fit_by(FRAME, "y", "z", by="g", **errors))
    assert_allclose(residuals, local.residuals(FRAME))


def test_a_model_travels_in_a_task_of_the_users_own(client):
    frame, model = dd.from_pandas(FRAME, 7), gramfit.fit(FRAME, "y ~ z + g", se="HC1")
    with on_cluster(client):
        fitted = frame.map_partitions(model.predict, meta=np.empty(0)).compute()
    assert_allclose(fitted, model.predict(FRAME))


def test_pictures_and_diagnostics_on_separate_processes(client):
    frame, model = dd.from_pandas(FRAME, 7), gramfit.fit(FRAME, "y ~ z + g")
    with on_cluster(client):
        diagnosis = model.diagnose(frame)
        figures = [model.plot(frame, kind=kind) for kind in ("residuals", "fit", "means")]
    local = model.diagnose(FRAME)
    assert_allclose(diagnosis.cooks_distance, local.cooks_distance)
    assert diagnosis.durbin_watson == pytest.approx(local.durbin_watson)
    drawn = figures[0].axes[0].collections[0].get_offsets()
    assert_allclose(np.sort(drawn[:, 1]), np.sort(local.residuals))
    plt.close("all")


@pytest.mark.parametrize("fatal_pass", [1, 2])
def test_a_worker_killed_during_a_pass(client, tmp_path, fatal_pass):
    client.wait_for_workers(2, timeout=120)
    victims = set(client.run(os.getpid).values())

    def die_once(block, block_id=None):
        if block_id[0] == 6 and os.getpid() in victims:
            with open(tmp_path / "visits", "ab", buffering=0) as visits:
                visits.write(b".")
                if visits.tell() == fatal_pass:
                    os.kill(os.getpid(), signal.SIGKILL)
        return block

    rows = generated(12_000, 4)
    with on_cluster(client):
        model = gramfit.fit(rows.map_blocks(die_once, meta=np.empty((0, 0))), "x3", se="HC3")
    assert not victims <= set(client.run(os.getpid).values())
    assert_same(model, gramfit.fit(rows.compute(), "x3", se="HC3"))
    assert_array_equal(model.cov, gramfit.fit(rows, "x3", se="HC3").cov)
