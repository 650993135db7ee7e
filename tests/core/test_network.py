"""Graphs, weights and channels against matrices built here."""

import tracemalloc

import networkx as nx
import numpy as np
import pytest
from scipy.sparse import csr_array

from gridest.core import Channel, Draws, Graph, Network
from gridest.core.errors import GridestError, InputError
from tests.core.problems import DIGRAPH, GRAPH, RING, K, gap
from tests.launch import launch

X = np.random.default_rng(0).normal(size=(K, 6))
LINKS = len(GRAPH.source)


def metropolis(graph):
    adjacency = nx.to_numpy_array(graph, sorted(graph))
    degree = adjacency.sum(axis=1)
    matrix = adjacency / (1 + np.maximum.outer(degree, degree))
    return matrix + np.diag(1 - matrix.sum(axis=1))


@pytest.mark.parametrize(("size", "dim"), [(2, 1), (12, 3), (40, 900), (300, 40)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_mixing_is_the_matrix_product(size, dim, dtype):
    graph = nx.gnp_random_graph(size, 3 / size, seed=size)  # with some agents alone
    x = np.random.default_rng(1).normal(size=(size, dim)).astype(dtype)
    network = Network(graph)
    mixed = network.mix(x)
    assert mixed.dtype == dtype
    assert gap(mixed, metropolis(graph) @ x) < 50 * np.finfo(dtype).eps
    assert (network.rounds, network.bytes_sent) == (1, 2 * len(graph.edges) * x[0].nbytes)


def test_nodes_become_agents():
    assert Network(nx.Graph([(3, 1), (1, 2), (2, 2)])).graph.edges.tolist() == [[0, 1], [0, 2]]
    assert Network(nx.MultiGraph([("b", "a"), ("a", "b")])).graph.labels == ["b", "a"]


def test_weight_rules():
    star = nx.star_graph(3)
    assert np.allclose(Network(star, weights="uniform").weights.matrix()[1], [0.5, 0.5, 0, 0])
    star[0][1]["weight"] = 3
    laplacian = nx.laplacian_matrix(star).toarray()
    assert np.allclose(
        Network(star, weights="laplacian").weights.matrix(), np.eye(4) - laplacian / 8
    )
    own = Network(DIGRAPH).weights.matrix()
    for given in (own, own.T, csr_array(own), own.tolist()):
        assert np.allclose(Network(DIGRAPH, weights=given).mix(X), own @ X)


@pytest.mark.parametrize("rule", ["metropolis", "uniform"])
@pytest.mark.parametrize(
    "graph",
    [
        GRAPH,
        DIGRAPH,
        nx.cycle_graph(400),
        nx.barabasi_albert_graph(300, 2, seed=0),
        nx.DiGraph([*nx.cycle_graph(300, nx.DiGraph).edges, (0, 100), (40, 7)]),
    ],
)
def test_perron_vector_and_mixing_rate(graph, rule):
    weights = Network(graph, weights=rule).weights
    matrix = weights.matrix()
    assert gap(weights.perron @ matrix, weights.perron) < 1e-12
    assert weights.perron.sum() == pytest.approx(1)
    assert 1 - weights.mixing_rate == pytest.approx(1 - np.sort(abs(np.linalg.eigvals(matrix)))[-2])


@pytest.mark.parametrize(
    ("graph", "best"),  # the least condition numbers, in closed form
    [
        (nx.path_graph(8), 1 / np.tan(np.pi / 16) ** 2),
        (nx.star_graph(6), 7),
        (nx.complete_graph(5), 1),
    ],
)
def test_fastest_weights_are_near_the_best(graph, best):
    least, greatest = Network(graph, weights="fastest").weights.spectrum
    assert greatest / least == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize("rule", ["metropolis", "fastest"])
@pytest.mark.parametrize("size", [1, 2, 9, 30])
def test_averaging_keeps_its_promise(size, rule):
    network = Network(nx.random_labeled_tree(size, seed=1), weights=rule)
    x, rounds = np.random.default_rng(size).normal(size=(size, 3)), network.rounds_to_average(1e-6)
    averaged = network.average(x, rounds)
    assert network.rounds == rounds == network.rounds_to_average(1e6)
    assert np.linalg.norm(averaged - x.mean(0)) <= 1e-6 * np.linalg.norm(x - x.mean(0))
    assert gap(averaged.sum(0), x.sum(0)) < 1e-12
    assert size < 30 or rounds < np.log(1e-6) / np.log(network.weights.mixing_rate) / 5


@pytest.mark.parametrize(
    "channel",
    [
        Channel(link_failure=0.4),
        Channel(gossip=True),
        Channel(quantization=0.1),
        Channel(bits=3),
        Channel(bits=5, link_failure=0.4),
        Channel(bits=5, loss=0.4, retry=True),
    ],
)
def test_faults_keep_the_sum(channel):
    network = Network(GRAPH, channel=channel)
    for result in (network.mix(X), network.push(X), network.average(X, 5)):
        assert gap(result.sum(0), X.sum(0)) < 1e-13
    averaged = network.average(X, network.rounds_to_average(1e-12))
    assert gap(averaged, X.mean(0)) < (channel.quantization * 5 or 1e-9)


def test_faults_have_their_stated_rates():
    def matrices(**faults):
        network = Network(GRAPH, channel=Channel(**faults))
        return np.array([network.mix(np.eye(K)) for _ in range(300)]), network.bytes_sent

    failed, cost = matrices(link_failure=0.2)
    assert np.array_equal(failed, failed.mT)
    assert cost == 300 * LINKS * K * 8
    lost, _ = matrices(loss=0.2)
    assert not np.array_equal(lost, lost.mT)
    for seen in (failed, lost):
        assert (seen[:, GRAPH.target, GRAPH.source] == 0).mean() == pytest.approx(0.2, abs=0.02)
        assert np.allclose(seen.sum(axis=2), 1)
    pairs, cost = matrices(gossip=True)
    assert np.array_equal(pairs @ pairs, pairs)
    assert cost == (pairs[:, GRAPH.target, GRAPH.source] > 0).sum() * K * 8
    perfect = Network(GRAPH).weights.matrix()
    noise = matrices(noise=0.1)[0] - perfect
    spread = 0.1 * np.sqrt((perfect**2).sum(axis=1) - perfect.diagonal() ** 2)
    assert np.allclose(noise.std(axis=(0, 2)), spread, rtol=0.05)
    assert gap(matrices(quantization=0.3)[0].mean(axis=0), perfect) < 0.03


def test_quantized_messages_are_counted_in_bits():
    network = Network(GRAPH, channel=Channel(bits=4))
    network.mix(np.ones((K, 100)))
    assert network.bytes_sent == LINKS * (50 + 16)


def test_exchange_carries_one_message_along_each_link():
    network = Network(GRAPH, channel=Channel(loss=0.3))
    ends = np.column_stack([network.links.owner, network.links.neighbour]).astype(float)
    received, arrived = network.exchange(ends)
    assert 0 < arrived.sum() < LINKS
    assert np.array_equal(received, ends[:, ::-1] * arrived[:, None])


def test_deliver_is_exact_and_counts_every_attempt():
    network = Network(GRAPH, channel=Channel(link_failure=0.5, noise=1, quantization=1))
    messages = {(0, 1): X[0], (1, 0): X[1, :2], (7, 2): np.empty(0)}
    for _ in range(2000):
        received = network.deliver(list(messages), messages)
        assert all(np.array_equal(received[link], messages[link]) for link in messages)
    assert network.bytes_sent == pytest.approx(2000 * 2 * 8 * 8, rel=0.05)
    assert network.rounds == pytest.approx(2000 * 8 / 3, rel=0.05)  # the later of two edges
    for stranger in [(0, 2), (0, 11), (-1, 1)]:
        with pytest.raises(InputError, match="not a link"):
            network.deliver([stranger], {stranger: X[0]})
    network.switch_off([1])
    with pytest.raises(GridestError, match="switched off"):
        network.deliver([(0, 1)], messages)


def test_neighbour_mean_and_switching_off():
    network, sizes = Network(Graph(4, [(0, 1), (0, 2), (2, 3)])), [1, 2, 6, 1]
    network.switch_off([2], from_round=1)
    x = np.arange(4.0)[:, None]
    mean, total = network.neighbour_mean(x, sizes)
    assert np.allclose(mean.ravel(), [14 / 8, 0, 1.5, 2])
    assert total.tolist() == [8, 1, 2, 6]
    mean, total = network.neighbour_mean(x, sizes)
    assert (mean.ravel().tolist(), total.tolist()) == ([1, 0, 2, 3], [2, 1, 0, 0])
    assert network.bytes_sent == 8 * (6 + 2)
    assert network.pool(x, sizes).ravel().tolist() == [1.25, 1.25, 2, 1.25]


def test_delay_is_waited_in_every_round(monkeypatch):
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    network = Network(GRAPH, channel=Channel(delay=0.5, link_failure=0.3, retry=True))
    network.mix(X)
    assert waits == [0.5] * network.rounds


def test_draws_follow_the_agent_and_look_random():
    normal = Draws(1, 2, np.arange(50)).normal(2000)
    assert np.array_equal(Draws(1, 2, np.array([7])).normal(2000)[0], normal[7])
    others = [Draws(*key, np.arange(50)).normal(2000) for key in [(1, 3), (2, 2)]]
    assert gap(np.cov(np.vstack([normal, *others])), np.eye(150)) < 0.12
    assert (normal**4).mean() == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize(
    ("graph", "dim", "copies"),
    [(nx.complete_graph(50), 20_000, 2), (nx.star_graph(9_999), 100, 3)],
)
def test_memory_does_not_grow_with_links_times_parameters(graph, dim, copies):
    network = Network(graph, channel=Channel(link_failure=0.2))
    x = np.ones((len(graph), dim), "f4")
    tracemalloc.start()
    network.mix(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < copies * x.nbytes


def test_a_small_network_needs_only_numpy():
    script = (
        "import sys, numpy, gridest.algorithms, gridest.learning; from gridest.core import *;"
        "n = Network(Graph(3, [(0, 1), (1, 2)]), weights='fastest', channel=Channel(bits=8));"
        "n.average(numpy.ones((3, 50000)), n.rounds_to_average(10));"
        "print({'scipy', 'networkx', 'pandas', 'matplotlib', 'tqdm', 'torch'} & set(sys.modules))"
    )
    assert launch("python", "-c", script).stdout == "set()\n"


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Graph(0), "at least one agent"),
        (lambda: Graph(2, [(0, 2)]), r"edge \[0, 2\]"),
        (lambda: Network(np.eye(3)), "networkx"),
        (lambda: Network(GRAPH, weights="metroplis"), "did you mean metropolis"),
        (lambda: Network(GRAPH, weights=np.ones((K, K))), "does not sum to 1"),
        (lambda: Network(GRAPH, weights=np.full((K, K), np.nan)), "does not sum to 1"),
        (lambda: Network(Graph(K, RING), weights=np.ones((K, K)) / K), "no link joins"),
        (lambda: Network(GRAPH, placement=[1] * K), "placement"),
        (lambda: Network(DIGRAPH, channel=Channel(gossip=True)), "gossip"),
        (lambda: Network(GRAPH).mix(X[:3]), "a row for each"),
        (lambda: Channel(link_failure=1), "below 1"),
        (lambda: Channel(noise=np.nan), "noise"),
        (lambda: Channel(bits=8, loss=0.1), "out of step"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
