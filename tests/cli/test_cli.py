"""The command line. Most tests call `main`; those about the process itself start one."""

import argparse
import csv
import datetime
import io
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import gramfit
from gramfit.cli import main
from gramfit.cli.arguments import build_parser
from gramfit.cli.files import write_table
from gramfit.cli.terminal import print_json

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "gramfit"]
FIT = "fit iris.csv -y sepal_width -x sepal_length petal_length"
FITTED = ("iris.csv", "sepal_width", ["sepal_length", "petal_length"])


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def columns(self):
        assert self.status == 0, self.err
        return columns_of(self.out)


def columns_of(text):
    header, *rows = csv.reader(io.StringIO(text))
    return dict(zip(header, zip(*rows, strict=True), strict=True))


def floats(cells):
    return [float(cell or "nan") for cell in cells]


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    shutil.copy(ROOT / "examples/iris.csv", tmp_path)
    # A child process must find the same gramfit from the new folder.
    monkeypatch.setenv("PYTHONPATH", str(Path(gramfit.__file__).parents[1]))
    monkeypatch.chdir(tmp_path)
    return lambda line: Outcome(main(shlex.split(line)), *capfd.readouterr())


def start(line, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([*COMMAND, *shlex.split(line)], **pipes | options)


def test_manhattan_prints_the_statistics_of_r(run, shared):
    cases = json.loads((shared / "r_reference.json").read_text())["cases"]
    [r] = [case["answers"] for case in cases if case["name"] == "manhattan_size_age"]
    shutil.copy(shared / "real/manhattan.csv", ".")
    status, out, err = run("fit manhattan.csv -y rent -x size_sqft building_age_yrs")
    assert (status, err) == (0, "")
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line}
    for at, term in enumerate(r["terms"]):
        p = f"{r['p'][at]:.3g}" if r["p"][at] else "<1e-300"
        estimate, error, *limits = (
            f"{value:.6g}" for value in (r["coef"][at], r["stderr"][at], *r["conf_int"][at])
        )
        assert rows[term] == [estimate, error, f"{r['t'][at]:.4g}", p, *limits]
    for name in ("sigma", "r2", "adj_r2", "f", "loglik", "aic", "bic"):
        assert f": {r[name]:.6g}" in out


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--weights petal_width --no-intercept", {"weights": "petal_width", "intercept": False}),
        ("--ridge 2.5 --threads 1", {"ridge": 2.5}),
        ("--se HC3", {"se": "HC3"}),
        ("--se HAC --lags 3", {"se": "HAC", "lags": 3}),
        ("--cluster species", {"cluster": "species"}),
    ],
)
def test_json_is_the_models_dict(run, flags, options):
    expected = gramfit.fit(*FITTED, **options).to_dict()
    assert run(f"{FIT} --json {flags}").json == expected | {"level": 0.95}


def test_formula_level_and_several_files(run):
    found = run("fit iris.csv iris.csv -f 'sepal_width ~ species' --level 0.5 --json").json
    model = gramfit.fit(["iris.csv"] * 2, "sepal_width ~ species")
    assert (found["n"], found["conf_int"]) == (300, model.conf_int(0.5).tolist())


def test_tests_and_diagnostics(run):
    line = f"{FIT} --anova --vif --diagnose --test 'sepal_length = 1' --compare petal_length"
    found, model = run(f"{line} --json -o rows.csv").json, gramfit.fit(*FITTED)
    assert found["anova"]["fvalue"][:2] == pytest.approx(model.anova().fvalue[:2])
    assert found["tests"][0]["fvalue"] == pytest.approx(
        ((model.coef[1] - 1) / model.stderr[1]) ** 2
    )
    assert found["comparison"]["fvalue"] == pytest.approx(model.tvalues[1] ** 2)
    assert found["vif"]["gvif"] == pytest.approx(model.vif().gvif)
    diagnosis = model.diagnose("iris.csv")
    assert found["diagnosis"]["durbin_watson"] == pytest.approx(diagnosis.durbin_watson)
    rows = columns_of(Path("rows.csv").read_text())
    assert floats(rows["cooks_distance"]) == pytest.approx(diagnosis.cooks_distance)
    out = run(line).out
    for heading in ("analysis of variance", "hypothesis", "nested", "VIF", "Durbin-Watson"):
        assert heading in out


def test_a_comparison_keeps_to_the_larger_models_rows(run):
    Path("gaps.csv").write_text("a,b,y\n1,,3\n2,1,1\n3,0,4\n4,1,2\n5,0,7\n6,1,5\n")
    outcome = run("fit gaps.csv -y y --compare a --json")
    assert outcome.json["comparison"]["fvalue"] == pytest.approx(outcome.json["tvalues"][2] ** 2)
    assert outcome.err == "warning: dropped 1 row with missing values: 1 in 'b'\n"


def test_a_comparison_and_a_descent_keep_to_the_rows_and_columns_of_a_clustered_fit(run):
    Path("firms.csv").write_text("a,firm,y\n1,,3\n2,1,1\n3,2,4\n4,1,2\n5,2,7\n6,3,5\n8,3,5\n")
    outcome = run("fit firms.csv -y y --cluster firm --compare --descend --json")
    found = outcome.json
    assert found["comparison"]["fvalue"] == pytest.approx(found["tvalues"][1] ** 2)
    assert found["descent"]["coef"] == pytest.approx(found["coef"])
    assert outcome.err == "warning: dropped 1 row with missing values: 1 in 'firm'\n"


def test_messages_spell_dates_and_flags_as_they_are_typed(run):
    Path("days.csv").write_text("day,g,a,y\n2020-01-31,p,1,3\n2020-02-29,p,2,1\n")
    assert "('2020-01-31', '2020-02-29')" in run("fit days.csv -y y -x a --by day").err
    assert "(('2020-01-31', 'p'), " in run("fit days.csv -y y -x a --by day g").err
    assert run(f"{FIT} --window 9 --se HC1").err.endswith(" with --where\n")


def test_explain_descend_and_plot(run):
    found = run(f"{FIT} --explain --descend --plot descent.svg --json").json
    assert "normal equations" in found["explanation"]
    assert found["descent"]["coef"] == pytest.approx(found["coef"])
    assert "The path of gradient descent" in Path("descent.svg").read_text()
    status, out, err = run(f"{FIT} --descend --max-steps 2 --plot means.PNG --kind means")
    assert (status, "not converged" in out, "raise --max-steps" in err) == (0, True, True)
    assert Path("means.PNG").read_bytes().startswith(b"\x89PNG")


def test_groups(run):
    fits = gramfit.fit_by(*FITTED, by="species")
    assert run(f"{FIT} --by species --json").json == fits.to_dict() | {"level": 0.95}
    table = run(f"{FIT} --by species -o -").columns
    assert list(table["species"]) == fits.keys
    assert table["n"] == ("50",) * 3
    assert floats(table["petal_length"]) == fits.coef[:, 2].tolist()
    assert "versicolor" in run(f"{FIT} --by species --save m.json --plot groups.svg").out
    assert "versicolor" in Path("groups.svg").read_text()
    predictions = run("predict m.json iris.csv").columns["prediction"]
    assert floats(predictions) == fits.predict("iris.csv").tolist()


def test_keys_with_separators_are_quoted(run):
    keys = ["a,b", 'say "c"', "two\nlines"]
    with open("keys.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [["g", "x", "y"], *([k, x, x * x] for k in keys for x in (1, 2, 3))]
        )
    assert list(run("fit keys.csv -y y --by g -o -").columns["g"]) == keys


@pytest.mark.parametrize("window", [20, None])
def test_windows(run, window):
    table = run(f"{FIT} --window {window or 'expanding'} --min-rows 10").columns
    expected = gramfit.fit_rolling(*FITTED, window=window, min_rows=10)
    np.testing.assert_array_equal(floats(table["sepal_length"]), expected.coef[:, 1])


def test_predict(run):
    run(f"{FIT} --save model.json")
    assert run("predict model.json iris.csv --interval prediction --level 0.8 -o out.csv").out == ""
    table = columns_of(Path("out.csv").read_text())
    expected = gramfit.fit(*FITTED).predict("iris.csv", "prediction", 0.8)
    assert [floats(table[name]) for name in ("prediction", "lower", "upper")] == expected.T.tolist()
    assert list(run("predict model.json out.csv").columns)[-2:] == ["upper", "prediction_"]


def test_predict_names_each_responses_columns(run):
    run("fit iris.csv -y sepal_width petal_width --save model.json")
    table = run("predict model.json iris.csv --interval confidence").columns
    expected = gramfit.fit("iris.csv", "petal_width", FITTED[2]).predict("iris.csv", "confidence")
    assert floats(table["petal_width_lower"]) == pytest.approx(expected[:, 1])


def test_parquet(run):
    import polars

    polars.read_csv("iris.csv").write_parquet("iris.parquet")
    run(f"{FIT.replace('.csv', '.parquet')} --save model.json")
    predictions = run("predict model.json iris.parquet").columns["prediction"]
    assert floats(predictions) == pytest.approx(gramfit.fit(*FITTED).predict("iris.csv"))
    assert "already uses" in run("predict model.json iris.parquet -o iris.parquet").err


def test_corr_and_info(run):
    expected = np.corrcoef(np.loadtxt("iris.csv", delimiter=",", skiprows=1, usecols=range(4)).T)
    np.testing.assert_allclose(run("corr iris.csv --json").json["corr"], expected)
    assert run("corr iris.csv -x petal_width sepal_width").out.split()[-2:] == ["-0.3661", "1.0000"]
    assert re.fullmatch(r"gramfit \S+\nkernel: \w+ .*\nthreads: \d+\n", run("info").out)


def test_reading_options_and_notes(run):
    Path("odd.txt").write_bytes(
        "면적;월세;구\n1;5,0;가\n2;7,0;나\n3;9,0;가\n-1e30;1;나\n".encode("cp949")
    )
    status, out, err = run("fit odd.txt -y 월세 --encoding cp949 --sep ';' --decimal , --na -1e30")
    assert (status, re.search(r"면적 +(\S+)", out.split("Estimate")[1])[1]) == (0, "2")
    assert [line.split(":")[0] for line in err.splitlines()] == ["warning", "warning", "note"]
    assert "left out" in err
    assert "left out" not in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: command"),
        ("fit iris.csv", "-y"),
        ("fit -y sepal_width iris.csv", "put files first"),
        ("fit nowhere.csv -y y", "nowhere.csv"),
        ("fit iris.csv -y sepal_widht", "nearest: 'sepal_width'"),
        ("fit iris.csv -y species", "holds text"),
        ("fit iris.csv -f sepal_width", "y ~ x"),
        (f"{FIT} -f 'a ~ b'", "-y cannot be combined with --formula"),
        (f"{FIT} --header --no-header", "not allowed with"),
        (f"{FIT} --frobnicate", "unrecognized"),
        (f"{FIT} --level 95", "between 0 and 1"),
        (f"{FIT} --threads 0", "threads must"),
        (f"{FIT} --se HC9", "HC9"),
        (f"{FIT} --window 0", "window must"),
        (f"{FIT} --by species --vif", "--vif cannot be combined with --by"),
        (f"{FIT} --kind qq", "--kind needs --plot"),
        (f"{FIT} --plot fit.doc", ".png"),
        (f"{FIT} --save iris.csv", "already uses iris.csv"),
        (f"{FIT} --save no/such/folder.json", "cannot write"),
        ("predict iris.csv iris.csv", "iris.csv"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(run, line, message):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("error: ")
    assert message in err


def test_messages_name_flags(run):
    Path("gap.csv").write_text('"missing=",y\n1,2\n,3\n')
    err = run("fit gap.csv -y y --missing raise").err
    assert "'missing=' has a missing value; --missing drop leaves" in err


def test_standard_input_and_a_terminal_that_is_ascii(run):
    text = "면적,월세\n1,5\n2,7\n3,9\n".encode()
    child = start("fit - -y 월세 --explain", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    out, _ = child.communicate(text)
    assert child.returncode == 0
    assert b"dJ/db0 = -42 + 6b0 + 12b1 = 0" in out
    assert rb"\uba74\uc801" in out
    start("fit - -y 월세 --plot fit.png").communicate(text)
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")


def test_a_closed_pipe_ends_quietly(run):
    run(f"{FIT} --save model.json")
    for line in ("predict model.json iris.csv", "corr iris.csv -x petal_width"):
        reader, writer = os.pipe()
        os.close(reader)
        child = start(line, stdout=writer)
        os.close(writer)
        assert (child.communicate()[1], child.returncode) == (b"", 141)


def test_two_dashes_can_mark_a_missing_value(tmp_path, capsys):
    (path := tmp_path / "dashes.csv").write_text("x,y\n1,5\n2,7\n--,1\n3,9\n-9,0\n")
    assert main(["fit", str(path), "-y", "y", "--na", "-9", "--na=--", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["coef"] == [3, 2]


def test_a_key_is_not_written_as_a_formula(run):
    formulas = ["=1+1", "@SUM(A1)", "@A1", "+A1", "-A1+B1", "+1+1", "-1-1", "-e5"]
    plain = ["-", "-5", "-0.25", "-1e-05", "a-b", "a@b"]
    rows = "".join(f"{key},{x},{x * x}\n" for key in formulas + plain for x in range(3))
    Path("keys.csv").write_text(f"g,+x,@y\n{rows}")
    table = run("fit keys.csv -y @y -x +x --by g --text g -o -").columns
    assert set(table["g"]) == {*plain, *(f"'{key}" for key in formulas)}
    assert "'+x" in table
    assert "'+x" in run("fit keys.csv -y @y -x +x --window 3 --text g").columns
    assert "'@y: fitted" in run("fit keys.csv -y @y +x -x g --text g --diagnose -o -").columns
    run("fit keys.csv -y @y +x -x g --text g --save model.json")
    assert "'@y_prediction" in run("predict model.json keys.csv --text g").columns


def test_keys_of_every_type_are_written(capfd):
    keys = [-3, -0.5, True, datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3, 4)]
    write_table({"key": keys, "n": np.ones(5)}, None, 1)
    print_json({"keys": keys})
    *lines, as_json = capfd.readouterr().out.splitlines()
    dates = ["2020-01-02", "2020-01-02T03:04:00"]
    assert [line.split(",")[0] for line in lines[1:]] == ["-3", "-0.5", "True", *dates]
    assert json.loads(as_json)["keys"] == [-3, -0.5, True, *dates]


def shell(line):
    line = line.replace("gramfit", shlex.join(COMMAND), 1)
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    return Outcome(done.returncode, done.stdout, done.stderr)


@pytest.mark.parametrize(
    "line",
    [
        "predict model.json iris.csv -o /dev/stdout >> log",
        f"{FIT} --by species -o /dev/fd/3 3>> log",
        f"{FIT} --save /dev/stderr 2>> log",
    ],
)
def test_a_stream_is_appended_to(run, line):
    run(f"{FIT} --save model.json")
    Path("log").write_text("earlier\n")
    assert shell(f"gramfit {line}").status == 0
    earlier, added = Path("log").read_text().split("\n", 1)
    assert (earlier, "petal_length" in added) == ("earlier", True)


@pytest.mark.parametrize("name", ["iris.csv", "./iris.csv", "hard.png", "soft.png", "~/iris.csv"])
@pytest.mark.parametrize(
    "line",
    [f"{FIT} --save", f"{FIT} --plot", f"{FIT} --by species -o", "predict model.json iris.csv -o"],
)
def test_an_input_is_not_overwritten_by_any_name(run, monkeypatch, line, name):
    monkeypatch.setenv("HOME", os.getcwd())
    run(f"{FIT} --save model.json")
    os.link("iris.csv", "hard.png")
    os.symlink("iris.csv", "soft.png")
    status, _, err = run(f"{line} {name}")
    assert (status, "already uses" in err) == (2, True)
    assert Path(name).expanduser().read_bytes() == (ROOT / "examples/iris.csv").read_bytes()


@pytest.mark.parametrize(
    "line",
    [
        "fit - -y sepal_width --save iris.csv < iris.csv",
        "predict model.json /dev/stdin -o iris.csv < iris.csv",
        "predict model.json iris.csv >> iris.csv",
        "corr iris.csv >> iris.csv",
    ],
)
def test_an_input_is_not_overwritten_through_a_redirection(run, line):
    run(f"{FIT} --save model.json")
    status, _, err = shell(f"gramfit {line}")
    assert (status, "write to another" in err) == (2, True)
    assert Path("iris.csv").read_bytes() == (ROOT / "examples/iris.csv").read_bytes()


def test_no_flag_silently_replaces_its_first_value():
    [commands] = [a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction)]
    refused = set()
    for command, parser in commands.choices.items():
        for action in parser._actions:
            if action.option_strings and action.nargs != 0:
                flag = action.option_strings[-1]
                value = "0.5" if flag == "--level" else next(iter(action.choices or "1"))
                try:
                    twice = build_parser().parse_args([command, "a", "b", flag, value, flag, value])
                except gramfit.GramfitError as error:
                    assert f"{flag}: give it only once" in str(error)
                    refused.add(flag)
                else:
                    assert getattr(twice, action.dest) == [value, value]
    assert {"--weights", "--formula", "--level", "--output", "--sep"} <= refused


@pytest.mark.parametrize("flags", ["--cluster a --cluster b", "--cluster a b"])
def test_every_cluster_is_passed_on(run, monkeypatch, flags):
    def fit(cluster, **_):
        raise gramfit.GramfitError(repr(cluster))

    monkeypatch.setattr(gramfit, "fit", fit)
    assert run(f"{FIT} {flags}").err == "error: ['a', 'b']\n"


@pytest.mark.parametrize(
    ("line", "status", "n_errors"),
    [
        (f"{FIT} >&-", 2, 1),
        ("--help >&-", 2, 1),
        ("predict model.json iris.csv >&-", 2, 1),
        ("predict model.json iris.csv -o /dev/stdout >&-", 2, 1),
        ("predict model.json iris.csv -o out.csv <&- >&- 2>&-", 0, 0),
        ("fit - -y y <&-", 2, 1),
        ("fit iris.csv -y nothing 2>&-", 2, 0),
        ("fit iris.csv -y nothing 2< model.json", 2, 0),
    ],
)
def test_closed_streams_give_no_traceback(run, line, status, n_errors):
    run(f"{FIT} --save model.json")
    outcome = shell(f"gramfit {line}")
    assert (outcome.status, outcome.out) == (status, "")
    assert [line[:6] for line in outcome.err.splitlines()] == ["error:"] * n_errors


def test_ctrl_c_ends_quietly(run):
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with start("fit - -y y", **default) as child:
        child.stdin.write(b"x,y\n" + b"1,2\n2,3\n" * 100_000)  # returns once the child is reading
        child.stdin.flush()
        child.send_signal(signal.SIGINT)
        assert child.wait(timeout=60) == 130  # with its input still open
        assert child.communicate() == (b"", b"")


def test_a_plain_fit_loads_no_heavy_package(run):
    script = "import sys; from gramfit.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script, *FIT.split()], text=True
    ).split()
    assert "scipy.special" in loaded
    assert not {"matplotlib", "pandas", "pyarrow", "formulaic", "rich", "scipy.stats"} & {*loaded}


def test_the_reference_names_every_flag_and_no_other():
    parser = build_parser()
    [commands] = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    parsers = [parser, *commands.choices.values()]
    flags = {flag for p in parsers for action in p._actions for flag in action.option_strings}
    page = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
    assert set(re.findall(r"(?<=[` \[(])--?[a-z][a-z1-]*", page.replace("python -m", ""))) == flags
    assert all(p.format_help() for p in parsers)
