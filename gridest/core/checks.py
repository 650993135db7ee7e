"""A conformance check for the user's own task."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from gridest.core.draws import Draws
from gridest.core.errors import InputError
from gridest.core.gradients import slope
from gridest.core.task import Task

_RADIUS = 1e-5
_REPEATS = 200  # draws that a random gradient is averaged over


def check_task(task: Task, agents: int | None = None, at: ArrayLike | None = None) -> None:
    """Raise an `InputError` if the task's gradient is wrong, near the model `at`.

    It must have the right shape, be finite, leave the models alone, and not depend on which
    agents share a rank. It must match finite differences of the loss (on average, if random) or,
    without a loss, be the gradient of some function. `agents` is their number, by default the
    task's own.
    """
    if not (isinstance(task, Task) and isinstance(getattr(task, "dim", None), int | np.integer)):
        raise InputError("the task must be a Task whose dim is a whole number")
    everyone = np.arange(agents or task.size or 3)
    local, draws = task.local(everyone), Draws(0, 0, everyone, "check")
    w = (0.5 if at is None else np.asarray(at, float)) + 0.1 * draws.normal(task.dim)

    def gradient(w: np.ndarray, step: int = 0) -> np.ndarray:
        return _evaluated(local, w, Draws(0, step, everyone))

    first = gradient(w)
    _require_close(gradient(w), first, "differs between equal calls: take randomness from `draws`")
    last = everyone[-1:]
    try:
        alone = _evaluated(task.local(last), w[last], Draws(0, 0, last))
    except (ValueError, IndexError) as error:
        raise InputError(
            f"the task fails on a rank that holds only agent {last[0]} ({error}): select each "
            "agent's data by `draws.agents`, or in `local`"
        ) from error
    _require_close(np.vstack([first[:-1], alone]), first, "depends on which agents share a rank")

    random = not np.array_equal(gradient(w, 1), first)
    loss = local.loss(w, draws)
    if loss is not None and np.shape(loss) != everyone.shape:
        raise InputError(f"the loss has shape {np.shape(loss)}, not {everyone.shape}")
    for _ in range(3):
        u, v = draws.normal(task.dim), draws.normal(task.dim)
        if loss is not None:
            _check_slope(local, gradient, w, u, _REPEATS if random else 1)
        elif not random:  # a Hessian is symmetric
            bend_u, bend_v = (
                (gradient(w + _RADIUS * d) - gradient(w - _RADIUS * d)) / (2 * _RADIUS)
                for d in (u, v)
            )
            terms = np.hstack([bend_u * v, -bend_v * u])
            slack = 1e-4 * np.abs(terms).sum(axis=1) + 1e-8 * np.abs(first).sum(axis=1)
            if (wrong := np.abs(terms.sum(axis=1)) > slack).any():
                raise InputError(
                    f"the gradient of agent {wrong.argmax()} is not the gradient of any function: "
                    "its derivative is not symmetric"
                )


def _evaluated(task: Task, w: np.ndarray, draws: Draws) -> np.ndarray:
    given = w.copy()
    gradient = np.array(task.gradient(given, draws), float)
    if gradient.shape != w.shape:
        raise InputError(f"the gradient has shape {gradient.shape}, but (agents, dim) is {w.shape}")
    if not np.array_equal(given, w):
        raise InputError("the gradient changes the models that it is given")
    if (bad := ~np.isfinite(gradient).all(axis=1)).any():
        raise InputError(f"the gradient of agent {draws.agents[bad.argmax()]} is NaN or infinite")
    return gradient


def _require_close(found: np.ndarray, wanted: np.ndarray, fault: str) -> None:
    if (wrong := np.abs(found - wanted).max(axis=1) > 1e-5 * np.abs(wanted).max(axis=1)).any():
        raise InputError(f"the gradient of agent {wrong.argmax()} {fault}")


def _check_slope(
    task: Task, gradient: Callable[..., np.ndarray], w: np.ndarray, u: np.ndarray, repeats: int
) -> None:
    everyone = np.arange(len(w))
    terms = np.array([gradient(w, step) * u for step in range(repeats)])
    claimed = terms.sum(axis=2)
    found = np.array([slope(task, w, u, _RADIUS, Draws(0, i, everyone)) for i in range(repeats)])
    rounding = 1e-14 / _RADIUS * np.abs(np.asarray(task.loss(w, Draws(0, 0, everyone))))
    slack = 1e-5 * np.abs(terms).sum(axis=2).mean(axis=0) + rounding
    slack += 6 * (claimed - found).std(axis=0) / np.sqrt(repeats)
    if (wrong := ~(np.abs((claimed - found).mean(axis=0)) <= slack)).any():
        agent = wrong.argmax()
        raise InputError(
            f"the gradient of agent {agent} does not match its loss: it gives a slope of "
            f"{claimed[:, agent].mean():.6g} where finite differences give "
            f"{found[:, agent].mean():.6g}"
        )
