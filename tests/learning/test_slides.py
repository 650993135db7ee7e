"""The options that the studies in examples/learning need, against the same sums in NumPy."""

import json

import networkx as nx
import numpy as np
import pytest

from gridest.cli.learn import learn as command
from gridest.core.errors import InputError
from gridest.learning.neural import learn, load

pytest.importorskip("torch")
DIGITS = load("digits")
GRAPH = nx.Graph([(0, 1, {"weight": 4}), (1, 2, {"weight": 0.5}), (2, 3, {"weight": 2})])


def weights(graph=GRAPH, **options):
    """Each node's last layer after a round, and its number of samples."""
    result = learn(DIGITS, graph=graph, **{"rounds": 1, "method": "decavg", **options})
    rows = [result.module(node)[-1].weight.detach().numpy().ravel() for node in range(4)]
    return np.array(rows), result.holdings.sum(axis=1)


@pytest.mark.parametrize("averaging", ["samples", "root", "plain"])
@pytest.mark.parametrize("edge_weights", [False, True])
def test_what_a_neighbour_counts_for(averaging, edge_weights):
    alone, samples = weights(method="isolated")
    shares = nx.to_numpy_array(GRAPH, weight="weight" if edge_weights else None) + np.eye(4)
    shares *= {"samples": samples, "root": np.sqrt(samples), "plain": 1}[averaging]
    expected = shares @ alone / shares.sum(axis=1, keepdims=True)
    found, _ = weights(averaging=averaging, edge_weights=edge_weights)
    assert found == pytest.approx(expected, abs=1e-6)


def test_edge_weights_from_files(tmp_path):
    (tmp_path / "links.csv").write_text("source,target,weight\n2,3,2\n1,0, 4\n1,2,0.5\n")
    nx.write_graphml(GRAPH, tmp_path / "links.graphml")
    expected, _ = weights(edge_weights=True)
    for name in ("links.csv", "links.graphml"):
        assert weights(tmp_path / name, edge_weights=True)[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("weight", [0, -1, np.inf, "strong", None])
def test_a_bad_edge_weight_is_named(weight):
    graph = nx.Graph([("a", "b", {"weight": 1}), ("b", "c", {"weight": weight})])
    with pytest.raises(InputError, match="from 'b' to 'c' needs a positive number"):
        weights(graph, edge_weights=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_weights": True, "graph": "ring"}, "has no weights"),
        ({"edge_weights": True, "method": "fedavg"}, "goes with"),
        ({"quasi_global": True}, "needs a momentum"),
        ({"gain": 0}, "--gain must be a number"),
        ({"gain": np.nan}, "--gain must be a number"),
        ({"averaging": "mean"}, "unknown averaging"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        weights(**options)


def test_a_gain_given_as_a_number(capsys):
    plain, _ = weights(learning_rate=1e-12)
    assert weights(learning_rate=1e-12, gain=2.5)[0] == pytest.approx(2.5 * plain, abs=1e-6)
    command.main(["digits", "--rounds", "1", "--gain", "2.5", "--json"], standalone_mode=False)
    assert json.loads(capsys.readouterr().out)["gain_mean"] == 2.5


def test_quasi_global_momentum_helps_and_sends_nothing():
    options = {"method": "decavg", "rounds": 30, "local_steps": 1, "learning_rate": 0.05}
    plain = learn(DIGITS, start="same", **options)
    fast = learn(DIGITS, start="same", momentum=0.8, quasi_global=True, **options)
    assert fast.bytes_sent == plain.bytes_sent
    assert fast.accuracy_mean > plain.accuracy_mean + 0.05


def test_a_checkpoint_knows_its_edge_weights(tmp_path):
    options = {"edge_weights": True, "checkpoint": tmp_path / "run.npz"}
    weights(**options)
    other = GRAPH.copy()
    other.edges[0, 1]["weight"] = 5
    with pytest.raises(InputError, match="different graph"):
        weights(other, **options)


def test_a_checkpoint_from_before_these_options_resumes(tmp_path):
    path = tmp_path / "run.npz"
    weights(checkpoint=path)
    with np.load(path) as file:
        arrays = dict(file)
    identity = json.loads(arrays["identity"].item())
    del identity["averaging"], identity["edge_weights"]
    np.savez(path, **{**arrays, "identity": json.dumps(identity)})
    assert learn(DIGITS, graph=GRAPH, rounds=1, method="decavg", checkpoint=path).resumed_from == 1
