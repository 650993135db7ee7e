"""Users' tasks, ready tasks, gradient approximations and `check_task`."""

import numpy as np
import pytest

from gridest import algorithms as al
from gridest.core import (
    Draws,
    Intermittent,
    MiniBatch,
    Perturbed,
    Task,
    Weighted,
    ZerothOrder,
    check_task,
    run,
)
from gridest.core.errors import InputError
from gridest.learning import (
    LeastSquares,
    LeastSquaresStream,
    LinearSensors,
    Logistic,
    LogisticStream,
)
from tests.core.problems import DIM, GRAPH, OPTIMUM, TASK, A, K, Y, gap

AGENTS = np.arange(K)
MODELS = np.random.default_rng(2).normal(size=(K, DIM))
SIZES = [30, 1, 7, 2, 2, 3, 12, 4, 9, 5]
RAGGED = (
    [a[:n] for a, n in zip(A, SIZES, strict=True)],
    [y[:n] for y, n in zip(Y, SIZES, strict=True)],
)


def one(w, a, y):
    return a.T @ (a @ w - y) / len(y)


def many(w, a, y):
    return np.einsum("knd,kn->kd", a, np.einsum("knd,kd->kn", a, w) - y) / y.shape[1]


def either(w, a, y):
    return (a.mT @ (a @ w[..., None] - y[..., None]))[..., 0] / y.shape[-1]


def deceptive(w, a, y):  # runs on a batch too, and is wrong there
    return (a.mT @ (a @ w[..., None] - y[..., None]))[..., 0] / len(y)


def loss(w, a, y):
    return np.mean((a @ w - y) ** 2) / 2


def evaluate(task, step=0, models=MODELS):
    agents = np.arange(len(models))
    return task.local(agents).gradient(models, Draws(0, step, agents))


@pytest.mark.parametrize("function", [one, many, either, deceptive])
@pytest.mark.parametrize("data", [(A, Y), RAGGED, (A[:DIM, :DIM], Y[:DIM, :DIM]), (A[:1], Y[:1])])
def test_a_function_may_be_for_one_agent_or_many(function, data):
    models = MODELS[: len(data[0])]
    wanted = np.array([one(*own) for own in zip(models, *data, strict=True)])
    for given in (data, lambda k: (data[0][k], data[1][k])):
        assert (
            gap(evaluate(Task.from_gradient(function, given, dim=DIM), 0, models), wanted) < 1e-13
        )
    assert gap(evaluate(LeastSquares(*data), 0, models), wanted) < 1e-13


def test_a_batched_function_is_called_once_a_step():
    shapes = []
    task = Task.from_gradient(lambda w, c: shapes.append(w.shape) or w - c, MODELS, dim=DIM)
    local = task.local(AGENTS)
    shapes.clear()
    local.gradient(MODELS, Draws(0, 0, AGENTS))
    assert shapes == [(K, DIM)]


def test_weighting_by_size_gives_the_pooled_fit_even_if_an_agent_has_no_data():
    features, targets = [np.empty((0, DIM)), *RAGGED[0][1:]], [[], *RAGGED[1][1:]]
    task = Weighted(LeastSquares(features, targets), [0, *SIZES[1:]])
    result = run(task, al.ExactDiffusion(0.1), GRAPH, 3000)
    assert gap(result.models, np.linalg.lstsq(np.vstack(features), np.hstack(targets))[0]) < 1e-10
    assert result.history.msd.iloc[-1] < 1e-20


@pytest.mark.parametrize(
    "task",
    [
        MiniBatch(LeastSquares(*RAGGED)),
        MiniBatch(Task.from_gradient(one, RAGGED, dim=DIM), 4),
        Intermittent(LeastSquares(*RAGGED), np.linspace(0.2, 1, K)),
        Perturbed(LeastSquares(*RAGGED), 2.0),
        ZerothOrder(LeastSquares(*RAGGED), directions=2),
        ZerothOrder(Task.from_loss(loss, RAGGED, dim=DIM)),
        Perturbed(Intermittent(MiniBatch(LeastSquares(*RAGGED), 3), 0.5), 0.1),
    ],
)
def test_gradient_approximations_are_unbiased(task):
    local = task.local(AGENTS)
    samples = np.array([local.gradient(MODELS, Draws(0, i, AGENTS)) for i in range(600)])
    error = np.abs(samples.mean(axis=0) - evaluate(LeastSquares(*RAGGED)))
    assert (error <= 4.5 * samples.std(axis=0) / np.sqrt(600) + 1e-9).all()
    assert samples.std(axis=0).mean() > 0.1


def test_gradient_noise_follows_tables_1_and_2():
    stream, at_truth = LeastSquaresStream(np.ones(DIM), noise=0.5), np.ones((40_000, DIM))
    for task, variance in [
        (stream, 1),  # σ² Tr(R) = 0.25 × 4
        (MiniBatch(stream, 5), 1 / 5),
        (Intermittent(stream, 0.4), 1 / 0.4),
        (Perturbed(stream, 0.3), 1 + DIM * 0.09),
    ]:
        found = (evaluate(task, 0, at_truth) ** 2).sum(axis=1).mean()
        assert found == pytest.approx(variance, rel=0.05)


def test_zeroth_order_learning():
    falling = al.Diffusion(al.Diminishing(1.5, offset=30))
    assert gap(run(ZerothOrder(TASK), falling, GRAPH, 2000).models, OPTIMUM) < 0.02


@pytest.mark.parametrize(
    "task",
    [
        LeastSquares(*RAGGED, ridge=0.1),
        Logistic(A, np.sign(Y), ridge=0.1),
        Logistic.from_loader(lambda k: (A[k], Y[k] > 0), DIM),
        LeastSquaresStream(MODELS, noise=np.arange(K)),
        MiniBatch(LogisticStream(MODELS[0]), 50),
        LinearSensors(A[:, :2], MODELS[0], np.tile(np.eye(2), (K, 1, 1))),
        Task.from_gradient(one, (A, Y), dim=DIM),
        Task.from_gradient(many, (A, Y), dim=DIM, loss=loss),
    ],
)
def test_sound_tasks_pass_the_check(task):
    assert check_task(task) is None


class Forgetful(Task):
    dim, size = DIM, K

    def gradient(self, models, draws):
        return models - MODELS


@pytest.mark.parametrize(
    ("gradient", "options", "message"),
    [
        (lambda w, a, y: one(w, a, y)[:2], {}, r"shape \(2,\), not \(4,\)"),
        (lambda w, a, y: -one(w, a, y), {"loss": loss}, "does not match its loss"),
        (lambda w, a, y: 1.01 * one(w, a, y), {"loss": loss}, "does not match its loss"),
        (lambda w, a, y: a[:DIM] @ w, {}, "not the gradient of any function"),
        (lambda w, a, y: w * np.nan, {}, "NaN"),
        (lambda w, a, y: np.add(w, 1, out=w), {}, "changes the models"),
        (lambda w, a, y: np.random.default_rng().normal(size=DIM), {}, "randomness"),
        (lambda w, a, y: w - w.mean(axis=0), {"batched": True}, "share a rank"),
    ],
)
def test_the_check_catches_mistakes(gradient, options, message):
    with pytest.raises(InputError, match=message):
        check_task(Task.from_gradient(gradient, (A, Y), dim=DIM, **options))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: check_task(Forgetful()), "draws.agents"),
        (lambda: Task.from_gradient(one, (A, Y[:3]), dim=DIM), r"\[10, 3\]"),
        (lambda: evaluate(Task.from_loss(loss, (A, Y), dim=DIM)), "ZerothOrder"),
        (lambda: evaluate(ZerothOrder(Forgetful())), "needs a task with a loss"),
        (
            lambda: evaluate(
                MiniBatch(Task.from_gradient(lambda *x: len(x[2]) * one(*x), (A, Y), dim=DIM))
            ),
            "average over its rows",
        ),
        (lambda: evaluate(LeastSquares(A, np.where(Y[3, 5] == Y, np.nan, Y))), "row 5 of agent 3"),
        (lambda: evaluate(LeastSquares(A, Y[:, :5])), "agent 0 has features"),
        (lambda: evaluate(Logistic(A, Y)), "labels"),
        (lambda: Intermittent(TASK, 0), "probability"),
        (lambda: Perturbed(TASK, [1, 2]), "2 entries for 10"),
    ],
)
def test_bad_tasks(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


def torch_task(activation, has_loss=True, spoil=lambda gradient: gradient):
    """A float32 network with 4 inputs and 6 hidden units, whose results come back as float64."""
    torch = pytest.importorskip("torch")

    def risk(w, a, y):
        hidden = getattr(torch, activation)(torch.tensor(a).float() @ w[:24].reshape(4, 6))
        return ((hidden @ w[24:] - torch.tensor(y).float()) ** 2).mean()

    def gradient(w, a, y):
        w = torch.tensor(w, dtype=torch.float32, requires_grad=True)
        return spoil(torch.autograd.grad(risk(w, a, y), w)[0].double().numpy())

    def value(w, a, y):
        return risk(torch.tensor(w).float(), a, y).item()

    return Task.from_gradient(gradient, (A, Y), dim=30, loss=value if has_loss else None)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("has_loss", [True, False])
def test_a_float32_gradient_passes_the_check(activation, has_loss):
    task = torch_task(activation, has_loss)
    assert check_task(task) is check_task(Weighted(task, SIZES), at=0) is None


def test_float32_hides_no_mistake_and_float64_stays_strict():
    with pytest.raises(InputError, match="does not match its loss"):
        check_task(torch_task("tanh", spoil=lambda gradient: 1.02 * gradient))
    with pytest.raises(InputError, match="not the gradient of any function"):
        check_task(torch_task("tanh", False, lambda gradient: np.roll(gradient, 1)))
    with pytest.raises(InputError, match="does not match its loss"):
        check_task(Task.from_gradient(lambda *x: 1.0002 * one(*x), (A, Y), dim=DIM, loss=loss))


def test_data_from_a_generator_is_refused_in_words():
    with pytest.raises(InputError, match="first axis"):
        Task.from_gradient(lambda w, x: w - x, (x for x in range(3)), dim=1)
