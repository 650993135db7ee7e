"""Nodes that load their own samples."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from gridest.core.errors import InputError
from gridest.learning.neural import learn
from gridest.report.learning import summary_text, tables
from tests.launch import launch
from tests.learning import private_ranks
from tests.threads import on_threads

torch = pytest.importorskip("torch")


def values(node):
    rng = np.random.default_rng(node)
    x = rng.normal(node, 1, (60 + 10 * node, 3)).astype("f4")
    y = 100 * x[:, 0] + 500
    return x[20:], y[20:], x[:20], y[:20]


def animals(node):
    """Node 0 has only cats."""
    kind = np.arange(60) % (1 + node)
    x = np.eye(3)[kind] + np.random.default_rng(node).normal(0, 0.1, (60, 3))
    return x, np.array(["cat", "dog", "ant"])[kind]


def test_a_rank_opens_only_its_own_files_and_sends_no_sample(tmp_path):
    for node in range(4):
        arrays = dict(zip(("x", "y", "x_test", "y_test"), values(node), strict=True))
        np.savez(tmp_path / f"{node}.npz", **arrays)
    done = launch("python", private_ranks.__file__, tmp_path, ranks=2)
    assert done.returncode == 0, done.stderr
    in_one_process = [private_ranks.run(tmp_path, nodes).rmse for nodes in (4, 1)]
    for rank, own in enumerate([(0, 1), (2, 3)]):
        files, errors = json.loads((tmp_path / f"rank-{rank}.json").read_text())
        assert files == [f"{node}.npz" for node in own]
        for found, expected in zip(errors, in_one_process, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-4)
        sent = (tmp_path / f"rank-{rank}.sent").read_bytes()
        for node in own:
            x, y, test_x, test_y = values(node)
            assert x.mean(axis=0, dtype=float).tobytes() in sent  # the census is overheard
            for secret in (*x, *test_x, *y, *test_y):
                assert secret.tobytes() not in sent and secret.astype(float).tobytes() not in sent


def test_training_is_that_of_shared_samples_but_each_node_tests_on_its_own():
    options = {"nodes": 3, "regression": True, "rounds": 10}
    private = learn(values, **options)
    shared = learn([values(node)[:2] for node in range(3)], test=values(0)[2:], **options)
    for node in range(3):
        _, _, x, y = values(node)
        ours, theirs = (
            run.module(node)(torch.tensor(x)).detach()[:, 0] for run in (private, shared)
        )
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)
        error = np.sqrt(np.mean((ours.numpy() - y) ** 2))
        assert private.rmse[-1, node] == pytest.approx(error, rel=1e-4)


def test_nodes_with_different_classes_in_files_named_after_them(tmp_path):
    names = ["north", "east", "south"]
    for node, name in enumerate(names):
        np.savez(tmp_path / f"{name}.npz", **dict(zip("xy", animals(node), strict=True)))
    result = learn(tmp_path / "{node}.npz", graph=nx.path_graph(names), method="decavg", rounds=20)
    assert result.classes == ("ant", "cat", "dog")
    assert result.holdings.tolist() == [[0, 48, 0], [0, 24, 24], [16, 16, 16]]
    assert result.tested.tolist() == [[0, 12, 0], [0, 6, 6], [4, 4, 4]]
    assert result.accuracy_mean == 1
    assert result.module(0)(torch.eye(3)).argmax(1).tolist() == [1, 2, 0]
    assert "tested on its own" in summary_text(result)
    on_ants = tables(result)["accuracy.csv"]["class_ant"][-3:]
    assert np.isnan(on_ants).tolist() == [True, True, False]


def test_a_checkpoint_belongs_to_every_nodes_samples(tmp_path):
    options = {"nodes": 2, "regression": True, "rounds": 2, "checkpoint": tmp_path / "run"}
    first = learn(values, **options)
    np.testing.assert_array_equal(learn(values, **options).rmse, first.rmse)
    with pytest.raises(InputError, match="different data"):
        learn(lambda node: values(2 * node), **options)


def test_one_ranks_missing_file_stops_all(tmp_path):
    def load(node):
        return np.load(tmp_path / "none.npy") if node else values(node)

    def work(transport):
        with pytest.raises(InputError, match=r"node 1: cannot load.*none\.npy"):
            learn(load, nodes=2, regression=True, transport=transport)

    on_threads(2, work)


@pytest.mark.parametrize(
    ("load", "options", "words"),
    [
        (animals, {"method": "central"}, "central moves samples"),
        (animals, {"split": "iid"}, "split moves samples"),
        (animals, {"corrupt": 0.5}, "corrupt moves samples"),
        (animals, {"switch_off": 0.5, "off_without_data": True}, "data moves samples"),
        (animals, {"nodes": None}, "how many nodes"),
        (values, {}, "values, not classes"),
        (lambda node: (np.ones((50, 2)), np.arange(50)), {}, "values, not classes"),
        (lambda node: (np.ones((6, 2)), np.ones(6)), {}, "10 training samples"),
        (lambda node: (np.ones((50, 2 + node)), np.ones(50)), {}, r"node 1 has.*\(3,\)"),
        (lambda node: None, {}, "must return"),
        (Path("nowhere/{node}.npz"), {}, r"0\.npz: no such file"),
    ],
)
def test_refusals(load, options, words):
    with pytest.raises(InputError, match=words):
        learn(load, **{"nodes": 2, **options})
