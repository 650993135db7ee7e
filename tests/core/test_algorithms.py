"""Every algorithm against an optimum, a bias or a recursion worked out here."""

import networkx as nx
import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.optimize import brentq, lsq_linear
from sklearn.linear_model import Lasso, LogisticRegression

from gridest import algorithms as al
from gridest.core import Channel, Fault, Graph, Network, Task, run
from gridest.core.errors import InputError
from gridest.learning import Logistic
from tests.core.problems import (
    DIGRAPH,
    DIM,
    EXACT,
    GENERAL,
    GRAPH,
    OPTIMUM,
    RING,
    TASK,
    A,
    B,
    H,
    K,
    Y,
    after,
    gap,
    make,
    weighted_optimum,
)

W = Network(GRAPH).weights.matrix()
CHANNELS = {
    "perfect": Channel(),
    "20% down": Channel(link_failure=0.2),
    "gossip": Channel(gossip=True),
    "4 bits": Channel(bits=4),
    "6 bits, 20% down": Channel(bits=6, link_failure=0.2),
}


def solve(algorithm, graph=GRAPH, task=TASK, **options):
    result = run(task, algorithm, graph, 20_000, optimum=None, **options)
    assert result.converged, result.reason
    return result.models


def gradient(w):
    return (H @ w[..., None])[..., 0] - B


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize("kind", EXACT)
def test_exact_methods_reach_the_optimum(kind, channel):
    assert gap(solve(make(kind), channel=CHANNELS[channel]), OPTIMUM) < 1e-10


@pytest.mark.parametrize("kind", [*EXACT, al.Centralized])
def test_exact_methods_solve_logistic_regression(kind):
    labels = Y > 1
    fit = LogisticRegression(
        C=1 / (0.2 * Y.size), fit_intercept=False, solver="newton-cholesky", tol=1e-14
    )
    optimum = fit.fit(A.reshape(-1, DIM), labels.ravel()).coef_[0]
    algorithm = kind(0.3)
    assert gap(solve(algorithm, task=Logistic(A, labels, ridge=0.2)), optimum) < 1e-10


@pytest.mark.parametrize("kind", EXACT)
def test_graphs_that_are_only_connected_over_time(kind):
    turns = [Graph(K, RING[::2]), Graph(K, RING[1::2])]
    assert gap(solve(make(kind), turns), OPTIMUM) < 1e-10


@pytest.mark.parametrize("kind", [al.Extra, al.ExactDiffusion])
def test_a_very_negative_eigenvalue_is_harmless(kind):
    graph = nx.complete_bipartite_graph(5, 5)
    assert np.linalg.eigvalsh(Network(graph).weights.matrix())[0] < -0.6
    assert gap(solve(make(kind), graph), OPTIMUM) < 1e-10


@pytest.mark.parametrize("channel", [Channel(), Channel(bits=6), Channel(link_failure=0.2)])
@pytest.mark.parametrize("rounds", [2, 9])
def test_exact_diffusion_with_accelerated_averaging(rounds, channel):
    algorithm = al.ExactDiffusion(0.8, consensus_rounds=rounds)
    assert gap(solve(algorithm, Graph(K, RING), channel=channel), OPTIMUM) < 1e-10


def test_admm_survives_one_way_loss():
    assert gap(solve(al.ADMM(), channel=Channel(loss=0.3)), OPTIMUM) < 1e-10


@pytest.mark.parametrize("kind", EXACT)
def test_a_fixed_quantizer_causes_no_drift(kind):
    network = Network(GRAPH, channel=Channel(quantization=1e-4))
    assert gap(after(600, make(kind), network)["models"], OPTIMUM) < 5e-4


MIX, CURVE, ONE = np.kron(W, np.eye(DIM)), block_diag(*H), np.eye(K * DIM)
SOFT = 0.7 * ONE + 0.3 * MIX
LIMITS = {  # each limit solves w = M w + c
    "c+i": (al.ConsensusInnovations(0.1), MIX - 0.1 * CURVE, ONE),
    "c+i, slow consensus": (al.ConsensusInnovations(0.1, consensus=0.3), SOFT - 0.1 * CURVE, ONE),
    "atc": (al.Diffusion(0.1), MIX @ (ONE - 0.1 * CURVE), MIX),
    "cta": (al.Diffusion(0.1, order="cta"), (ONE - 0.1 * CURVE) @ MIX, ONE),
    "eta 0": (al.Multitask(0.1, eta=0), ONE - 0.1 * CURVE, ONE),
    "eta 3": (al.Multitask(0.1, eta=3), SOFT @ (ONE - 0.1 * CURVE), SOFT),
    "eta 1/mu": (al.Multitask(0.1, eta=10), MIX @ (ONE - 0.1 * CURVE), MIX),
    "alone": (al.NonCooperative(0.1), ONE - 0.1 * CURVE, ONE),
}


@pytest.mark.parametrize("name", LIMITS)
def test_penalty_methods_show_their_predicted_bias(name):
    algorithm, matrix, feed = LIMITS[name]
    limit = np.linalg.solve(ONE - matrix, 0.1 * feed @ B.ravel()).reshape(K, DIM)
    assert gap(solve(algorithm), limit) < 1e-10
    assert gap(limit, OPTIMUM) > 1e-2


def test_a_diminishing_step_removes_the_bias():
    algorithm = al.ConsensusInnovations(al.Diminishing(2, offset=10), al.Diminishing(1, 0.1))
    early, late = (gap(after(n, algorithm)["models"], OPTIMUM) for n in (200, 2000))
    assert late < early / 5


def test_recursions_match_the_survey_step_by_step():
    mu, lazy, start = 0.1, (np.eye(K) + W) / 2, np.random.default_rng(1).normal(size=(K, DIM))

    def check(algorithm, w):
        assert gap(after(6, algorithm, start=start)["models"], w) < 1e-13

    old, w = start, W @ start - mu * gradient(start)
    for _ in range(5):  # (20)
        old, w = w, 2 * lazy @ w - lazy @ old - mu * (gradient(w) - gradient(old))
    check(al.Extra(mu), w)

    w = psi = start
    for _ in range(6):  # (23)-(25)
        psi, old = w - mu * gradient(w), psi
        w = lazy @ (psi + w - old)
    check(al.ExactDiffusion(mu), w)

    w, g = start, gradient(start)
    for _ in range(6):  # (26)-(27)
        w, old = W @ w - mu * g, w
        g = W @ g + gradient(w) - gradient(old)
    check(al.GradientTracking(mu), w)

    w, g = start, gradient(start)
    for _ in range(6):  # (28)-(30)
        w, old = W @ (w - mu * g), w
        g = W @ (g + gradient(w) - gradient(old))
    check(al.AugDGM(mu), w)

    values, vectors = np.linalg.eigh(np.eye(K) - lazy)
    root, w, dual = np.sqrt(values.clip(0))[:, None] * vectors.T, start, 0 * start
    for _ in range(6):  # (16)-(17) with η = 3
        w, dual = w - mu * (3 * root.T @ (root @ w + dual) + gradient(w)), dual + 3 * mu * root @ w
    check(al.PrimalDual(mu, eta=3), w)


def constrained_optima():
    a, y = A.reshape(-1, DIM), Y.ravel()
    low, high = np.array([-1, -0.01, -1, 0.0]), np.array([0.01, 1, 0.02, 1])

    def ridge(weight):
        return np.linalg.solve(a.T @ a + weight * np.eye(DIM), a.T @ y)

    radius, weight = np.linalg.norm(OPTIMUM) / 2, np.median(np.abs(B.mean(axis=0)))
    tight = brentq(lambda t: np.linalg.norm(ridge(t)) - radius, 0, 1e5, xtol=1e-13)
    return [
        (al.Box(low, high), lsq_linear(a, y, (low, high), method="bvls").x),
        (al.Ball(radius), ridge(tight)),
        (al.L1(weight), Lasso(weight, fit_intercept=False, tol=1e-15).fit(a, y).coef_),
    ]


@pytest.mark.parametrize(("prox", "optimum"), constrained_optima())
def test_proximal_forms(prox, optimum):
    assert gap(optimum, OPTIMUM) > 1e-2
    for kind in set(EXACT) - {al.ADMM, al.PushPull}:
        models = solve(make(kind, prox=prox), channel=Channel(link_failure=0.2))
        assert gap(models, optimum) < 1e-10, kind
    assert gap(solve(al.Centralized(0.5, prox=prox)), optimum) < 1e-10
    for kind in (al.Diffusion, al.ConsensusInnovations):
        falling = kind(al.Diminishing(2, offset=10), prox=prox)
        assert gap(after(1500, falling)["models"], optimum) < 3e-3


@pytest.mark.parametrize("kind", EXACT)
def test_asymmetric_weights_are_undone_by_default(kind):
    models = solve(make(kind), weights="uniform", channel=Channel(link_failure=0.2))
    assert gap(models, OPTIMUM) < 1e-10


def test_without_rescaling_the_limit_is_perron_weighted():
    p = (GRAPH.degree + 1) / (GRAPH.degree + 1).sum()
    models = solve(al.ExactDiffusion(0.1, rescale=False), weights="uniform")
    assert gap(models, weighted_optimum(p)) < 1e-10 < 1e-3 < gap(models, OPTIMUM)


@pytest.mark.parametrize("channel", [Channel(), Channel(link_failure=0.2), Channel(bits=6)])
def test_push_pull_on_a_directed_graph(channel):
    assert gap(solve(al.PushPull(0.1), DIGRAPH, channel=channel), OPTIMUM) < 1e-10


def test_push_pull_on_directed_graphs_that_take_turns():
    turns = [Graph(K, DIGRAPH.edges[side::2], directed=True) for side in (0, 1)]
    assert gap(solve(al.PushPull(0.03), turns), OPTIMUM) < 1e-10
    with pytest.raises(InputError, match=r"time-varying directed.*PushPull"):
        run(TASK, al.Diffusion(0.1), turns)


@pytest.mark.parametrize("channel", [Channel(), Channel(loss=0.3), Channel(noise=1e-5)])
def test_diffusion_on_a_faulty_directed_graph(channel):
    algorithm = al.Diffusion(al.Diminishing(2, offset=20))
    assert gap(after(1500, algorithm, Network(DIGRAPH, channel=channel))["models"], OPTIMUM) < 5e-3


def test_federated_averaging_is_diffusion_with_a_server():
    w, share = np.zeros((K, DIM)), np.arange(1, K + 1)
    for _ in range(3):
        for _ in range(4):
            w = w - 0.1 * gradient(w)
        w = np.tile(share @ w / share.sum(), (K, 1))
    assert gap(after(3, al.FedAvg(0.1, local_steps=4, weights=share))["models"], w) < 1e-14
    server = after(5, al.Diffusion(0.1), Network(nx.complete_graph(K)))["models"]
    assert gap(after(5, al.FedAvg(0.1))["models"], server) < 1e-14


def test_partial_participation_is_unbiased_and_cheaper():
    network, share = Network(GRAPH), np.arange(1.0, K + 1) ** 2
    algorithm = al.FedAvg(al.Diminishing(1, offset=5), participation=0.3, weights=share)
    assert gap(after(3000, algorithm, network)["models"], weighted_optimum(share)) < 1e-2
    assert network.bytes_sent == 3000 * (3 + K) * DIM * 8


@pytest.mark.parametrize("kind", GENERAL)
def test_one_agent_alone(kind):
    task = type(TASK)(A[:1], Y[:1])
    assert gap(solve(make(kind), Graph(1), task), np.linalg.solve(H[0], B[0])) < 1e-10


@pytest.mark.parametrize("kind", GENERAL)
def test_resuming_float32_and_one_gradient_a_step(kind):
    class Counting(Task):
        dim, calls = DIM, 0

        def gradient(self, models, draws):
            self.calls += 1
            return gradient(models) + draws.normal(DIM)

    def network():
        return Network(
            GRAPH, channel=Channel(bits=8, link_failure=0.2) if kind.needs_connection else None
        )

    start, task, first, second = np.ones(DIM, "f4"), Counting(), network(), network()
    whole = after(9, make(kind), network(), task, start=start)
    assert kind is al.ADMM or task.calls == 9
    assert {array.dtype for array in whole.values()} == {np.dtype("f4")}
    half = after(4, make(kind), first, task, start=start)
    second.restore(first.snapshot())
    resumed = after(5, make(kind), second, task, state=half, first_round=4)
    assert all(np.array_equal(resumed[key], whole[key]) for key in whole)


@pytest.mark.parametrize("kind", [kind for kind in EXACT if kind is not al.ADMM])
@pytest.mark.parametrize("channel", [Channel(loss=0.1), Channel(noise=1e-3)])
def test_faults_that_would_mislead_are_refused(kind, channel):
    with pytest.raises(InputError, match=rf"{kind.__name__} cannot.*ADMM.*Diffusion"):
        run(TASK, make(kind), GRAPH, channel=channel)


def test_the_refusal_is_warranted():
    class Reckless(al.Extra):
        tolerates = frozenset(Fault)

    models = run(TASK, Reckless(0.1), GRAPH, channel=Channel(loss=0.1)).models
    assert gap(models, models[0]) < 1e-10 < 1e-3 < gap(models, OPTIMUM)


def test_retry_hides_every_failure():
    network = Network(GRAPH, channel=Channel(link_failure=0.3, loss=0.1, retry=True))
    assert np.array_equal(*(after(20, al.Extra(0.1), n)["models"] for n in (network, None)))
    assert network.rounds > 40


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: run(TASK, al.Extra(0.1), DIGRAPH), "directed links.*PushPull"),
        (lambda: run(TASK, al.AdaptiveGain(), GRAPH), "LinearSensors"),
        (lambda: run(TASK, al.FedAvg(0.1, weights=[1, 2]), GRAPH), "10 positive"),
        (lambda: al.by_name("extr"), "did you mean extra"),
        (lambda: al.Extra(-1), "step"),
        (lambda: al.Extra(np.nan), "step"),
        (lambda: al.Multitask(0.1, eta=11), "1/step"),
        (lambda: al.Diffusion(0.1, order="ATC!"), "atc"),
        (lambda: al.ExactDiffusion(0.1, consensus_rounds=0), "consensus_rounds"),
        (lambda: al.PushPull(0.1, prox=al.Ball(1)), "no proximal form"),
        (lambda: al.FedAvg(0.1, participation=0), "participation"),
        (lambda: run(TASK, al.Extra(0.1, prox=al.Box([0, 0])), GRAPH), "for 4 parameters"),
        (lambda: al.Diminishing(1, power=2), "power"),
        (lambda: al.Box(1, 0), "lower <= upper"),
    ],
)
def test_bad_settings(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


@pytest.mark.parametrize("kind", [al.Extra, al.ExactDiffusion])
def test_rare_links_and_a_small_step_do_not_resonate(kind):
    network = Network(nx.star_graph(K - 1), channel=Channel(gossip=True))
    assert gap(after(2000, kind(0.005), network)["models"], OPTIMUM) < 1e-2


def test_admm_needs_only_a_gradient():
    task = Task.from_gradient(lambda w, h, b: (h @ w[..., None])[..., 0] - b, (H, B), dim=DIM)
    assert gap(solve(al.ADMM(), task=task, channel=Channel(link_failure=0.2)), OPTIMUM) < 1e-10
