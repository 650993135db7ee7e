"""Belief propagation against least squares in closed form."""

import copy
from itertools import islice

import networkx as nx
import numpy as np
import pytest

from gridest import algorithms
from gridest.algorithms import BeliefPropagation
from gridest.algorithms.lookout import Ending, Lookout
from gridest.core import Channel, Network, PartialTask, iterate, run
from gridest.core.errors import BadMessage, InputError
from gridest.core.post import Post
from gridest.core.transport import Transport
from tests.core.partial_problems import SparseRows
from tests.core.problems import GRAPH, TASK

MESH = nx.connected_watts_strogatz_graph(12, 4, 0.3, seed=1)
CHANNELS = [
    Channel(),
    Channel(link_failure=0.4),
    Channel(loss=0.4),
    Channel(lag=3),
    Channel(loss=0.3, lag=2, link_failure=0.1),
    Channel(gossip=True),
    Channel(bits=4, link_failure=0.2),
    Channel(loss=0.3, lag=2, retry=True),
]


def until_told(task, network, tol=1e-9, patience=5000):
    """The ending, the steps taken and the models."""
    lookout = Lookout(tol, patience)
    for step, state in enumerate(iterate(task, BeliefPropagation(lookout=lookout), network), 1):
        if (ending := lookout.ending(state)) is not None:
            assert (state["news"][:, -1] < np.inf).all(), "an agent has not heard the notice"
            return ending, step, state["models"]


@pytest.mark.parametrize("channel", CHANNELS)
def test_it_reaches_least_squares_and_the_agents_find_that_out(channel):
    for seed in range(3):
        graph = nx.connected_watts_strogatz_graph(6 + 4 * seed, 4, 0.3, seed=seed)
        task = SparseRows(graph, seed)
        ending, _, models = until_told(task, Network(graph, channel=channel, seed=seed))
        assert ending is Ending.SETTLED and task.error(models) < 1e-8


def test_run_judges_agreement_entry_by_entry():
    task = SparseRows(MESH)
    result = run(task, BeliefPropagation(), MESH)
    assert result.converged and result.rounds == result.steps
    assert abs(task.join(result.models) - task.solution()).max() < 1e-10
    assert result.history.disagreement.iloc[-1] < 1e-20


def test_a_hub_with_long_borders_offers_each_link_its_schur_complement():
    task = SparseRows(graph := nx.star_graph(90))  # so many entries that the links go in groups
    network, algorithm = Network(graph), BeliefPropagation()
    offers = next(iterate(task, algorithm, network))["offers"]
    overlap, _ = algorithm.plan(task, network)
    rows = task.rows[0]
    covariance = np.linalg.inv(rows.T @ rows + algorithm.ridge * np.eye(rows.shape[1]))
    for link in overlap.links_of[0]:
        at = overlap.places[overlap.links.spans[link]]
        expected = np.linalg.inv(covariance[np.ix_(at, at)])
        assert np.allclose(overlap.links.matrix(offers, link), expected)


def test_a_star_takes_a_few_steps():
    graph = nx.star_graph(6)
    task = SparseRows(graph)
    *_, state = islice(iterate(task, BeliefPropagation(ridge=1e-12), Network(graph)), 3)
    assert task.error(state["models"]) < 1e-9


def test_entries_are_carried_between_holders_that_have_no_link():
    task, line = SparseRows(MESH), nx.path_graph(12)
    ending, _, models = until_told(task, Network(line))
    assert ending is Ending.SETTLED and task.error(models) < 1e-8


def test_once_the_weights_stand_a_letter_holds_two_vectors_of_the_shared_entries():
    network = Network(MESH)
    states = iterate(SparseRows(MESH), BeliefPropagation(), network)
    list(islice(states, 20))
    before = network.bytes_sent
    next(states)
    shared, stamps = 2, 2
    assert network.bytes_sent - before == 2 * MESH.number_of_edges() * 8 * (stamps + 2 * shared)


@pytest.mark.parametrize("channel", CHANNELS[1:4])
def test_a_weight_that_was_lost_follows_with_a_later_letter(channel):
    network = Network(MESH, channel=channel)
    *_, state = islice(iterate(SparseRows(MESH), BeliefPropagation(), network), 120)
    offers, weights = (state[key].reshape(-1, 4) for key in ("offers", "weights"))
    assert np.array_equal(offers[network.graph.reverse], weights) and network.rounds == 120


def test_a_step_changes_no_earlier_state():
    network = Network(MESH, channel=Channel(loss=0.2))
    algorithm = BeliefPropagation(lookout=Lookout(1e-9, 100))
    steps = islice(iterate(SparseRows(MESH), algorithm, network), 20)
    for state, kept in [(state, copy.deepcopy(state)) for state in steps]:
        assert all(np.array_equal(state[key], kept[key]) for key in kept)


def test_the_agents_give_up_early_on_a_run_that_would_be_slow():
    ending, steps, _ = until_told(SparseRows(MESH), Network(MESH), tol=1e-100, patience=160)
    assert ending is Ending.SLOW and steps < 50


def test_a_nan_at_one_agent_ends_the_run_for_all():
    task = SparseRows(MESH)
    task.values[5][0] = np.nan
    ending, steps, _ = until_told(task, Network(MESH))
    assert ending is Ending.DIVERGED and steps < 10


def test_late_letters_arrive_within_the_lag_and_never_out_of_order():
    network = Network(nx.cycle_graph(4), channel=Channel(lag=3))
    post, newest, ages = Post(network, np.ones(8, int), np.zeros(8, int)), np.full(8, -1.0), set()
    for now in range(100):
        mail = post.exchange(np.full(8, float(now)), {}, post.sizes)
        assert (mail.letters > newest)[mail.arrived].all()
        newest = np.where(mail.arrived, mail.letters, newest)
        ages.update(now - mail.letters[mail.arrived])
    assert ages == {0, 1, 2, 3}


@pytest.mark.parametrize("message", [[0.0], [0.0, 1, 2, 3], [1.0, 1, 2]])
def test_a_letter_of_the_wrong_length_names_its_rank(message):
    class Garbling(Transport):
        def carry(self, outgoing, sources):
            return {1: np.array(message).view(np.uint8)}

    network = Network(nx.path_graph(2), transport=Garbling(0, 2))
    post = Post(network, np.full(2, 2), np.full(2, 3))
    with pytest.raises(BadMessage, match="rank 1"):
        post.exchange(np.zeros(2), {}, post.sizes)


def test_what_cannot_work_is_refused():
    task = SparseRows(MESH)
    with pytest.raises(InputError, match="go together"):
        run(task, algorithms.Extra(0.1), MESH)
    with pytest.raises(InputError, match="go together"):
        run(TASK, BeliefPropagation(), GRAPH)
    with pytest.raises(InputError, match="late messages"):
        run(TASK, algorithms.Extra(0.1), GRAPH, channel=Channel(lag=1))
    with pytest.raises(InputError, match="quantized"):
        run(task, BeliefPropagation(), MESH, channel=Channel(lag=1, bits=8))
    with pytest.raises(InputError, match="agent 1 must hold"):
        PartialTask([[0, 1], [1, 1]])
    task.linearise = lambda agent, model: (model, np.eye(1))
    with pytest.raises(InputError, match="curvature of shape"):
        run(task, BeliefPropagation(), MESH)
