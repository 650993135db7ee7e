import csv
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from gridest.cli.learn import learn as command
from gridest.core.errors import InputError
from tests.launch import launch

pytest.importorskip("torch")
HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples" / "learning"


def run(*arguments):
    return command.main(list(map(str, arguments)), standalone_mode=False)


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_result_files_agree_and_text_stays_text(tmp_path, capsys):
    x, out = np.random.default_rng(0).normal(size=(200, 3)), tmp_path / "out"
    np.savez(tmp_path / "own.npz", x=x, y=np.where(x[:, 0] > 0, r"$\up$", "\x1b[31m"))
    (tmp_path / "g.csv").write_text("source,target\n=hub,a\n=hub,b\n=hub,c\na,b\n")
    options = ["--rounds", 4, "--switch-off", 0.25, "--off-round", 2, "--method", "DecAvg"]
    options += ["--graph", tmp_path / "g.csv", "--out", out, "--save-models"]
    assert run(tmp_path / "own.npz", *options) == 0
    shown, summary = capsys.readouterr().out, json.loads((out / "summary.json").read_text())
    assert f"accuracy {summary['accuracy_mean']:.1%}" in shown and "\x1b" not in shown
    final = table(out / "accuracy.csv")[-4:]
    assert (final[0]["node"], final[0]["accuracy"]) == ("'=hub", "")
    mean = np.mean([float(row["accuracy"]) for row in final[1:]])
    assert mean == pytest.approx(summary["accuracy_mean"])
    assert int(table(out / "rounds.csv")[-1]["bytes_sent"]) == summary["bytes_sent"] > 0
    assert sum(int(row["samples"]) for row in table(out / "nodes.csv")) == 160
    assert np.load(out / "models.npz")["2.weight"].shape == (4, 64, 3)
    for name in ("accuracy", "classes", "graph"):
        assert (out / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert not (out / "checkpoint.npz").exists()
    with pytest.raises(InputError, match="would replace"):
        run("digits", "--graph", out / "edges.csv", "--out", out)


def test_divergence_has_status_1(capsys):
    options = "--learning-rate 1000 --clip 0 --model mlp:32,32,32 --rounds 20 --json"
    assert run("digits", *options.split()) == 1
    assert json.loads(capsys.readouterr().out)["diverged"]


def test_without_the_extra(tmp_path):
    script = (
        "import sys; sys.modules['torch'] = sys.modules['sklearn'] = None\n"
        "from gridest.cli import main; main()"
    )
    assert "--virtual-teacher" in launch("python", "-c", script, "learn", "--help").stdout
    done = launch("python", "-c", script, "learn", "digits", ranks=2)
    assert done.returncode == 2 and done.stderr.count('pip install ".[learn]"') == 1
    assert "Traceback" not in done.stderr


def test_ranks_give_the_same_results_and_resume_each_other(tmp_path):
    outcomes = runpy.run_path(str(HERE / "on_ranks.py"))["outcomes"]
    alone = outcomes(None)
    outcomes(tmp_path / "from-one", interrupt=True)
    done = launch("python", HERE / "on_ranks.py", tmp_path, ranks=3, timeout=600)
    assert done.returncode == 0, done.stderr
    others = [np.load(tmp_path / f"{name}.npz") for name in ("fresh", "resumed")]
    for other in [*others, outcomes(tmp_path / "from-three")]:
        for name, expected in alone.items():
            np.testing.assert_allclose(other[name], expected, rtol=0, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    "name", [path.stem for path in sorted(EXAMPLES.glob("*.py")) if path.stem != "study"]
)
def test_examples(name, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [name, "--rounds", "1", "--out", str(tmp_path)])
    study = runpy.run_path(str(EXAMPLES / f"{name}.py"))["study"]
    assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    for axes in study.figure.axes:
        curves = [line.get_ydata() for line in axes.lines]
        assert len(curves) > 1 and all(((c >= 0) & (c <= 1)).all() for c in curves)
    if name == "averaging":
        decavg, common_start, decdiff, _ = (line.get_ydata() for line in study.axes[0].lines)
        assert decavg[1] < decavg[0] - 0.1
        assert min(decdiff[1] - decdiff[0], common_start[1] - common_start[0]) > -0.03
