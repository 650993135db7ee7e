"""`run`: drive an algorithm to its end, and say how that went."""

import warnings
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from gridest.core.algorithm import Algorithm
from gridest.core.channel import Channel
from gridest.core.driver import iterate, local_task, starting_models
from gridest.core.errors import InputError, require_count
from gridest.core.history import History, centralized_optimum
from gridest.core.judge import WINDOW, Judge
from gridest.core.network import Network
from gridest.core.progress import progress
from gridest.core.result import Result
from gridest.core.task import Task
from gridest.core.transport import Transport, world
from gridest.core.transport.agreement import described


def run(
    task: Task,
    algorithm: Algorithm,
    graph: Any,
    rounds: int = 1000,
    *,
    channel: Channel | None = None,
    weights: Any = "metropolis",
    seed: int = 0,
    start: ArrayLike | None = None,
    tol: float = 1e-12,
    optimum: ArrayLike | Literal["auto"] | None = "auto",
    every: int | None = None,
    transport: Transport | None = None,
    placement: ArrayLike | None = None,
) -> Result:
    """Run `algorithm` on `task`, in this process or on all ranks under `mpirun`.

    graph: a networkx graph, a `Graph`, a list of them that take turns, or a ready `Network`.
    rounds: the budget of exchanges. A step that exchanges nothing counts as one.
    tol: stop once the models are this close to rest, relative to their size. 0 never stops early.
    optimum: what the history measures against. "auto" asks the task, or solves a convex one.
    every: the steps between rows of the history. By default 10, and later a twentieth of the run.

    Divergence and NaN end the run with that status and a `RuntimeWarning`.
    """
    require_count("rounds", rounds)
    if every is not None:
        require_count("every", every)
    if not tol >= 0:
        raise InputError(f"tol must be at least 0, not {tol!r}")
    if not isinstance(algorithm, Algorithm):
        raise InputError("the algorithm must be an instance, such as Diffusion(step=0.05)")
    if not isinstance(network := graph, Network):
        network = Network(
            graph,
            weights=weights,
            channel=channel,
            transport=transport or world(),
            placement=placement,
            seed=seed,
        )
    elif channel or transport or seed or placement is not None or str(weights) != "metropolis":
        raise InputError("a ready Network brings its own channel, weights, seed and placement")
    if network.transport.size > 1:
        options = described(
            algorithm=algorithm,
            dim=task.dim,
            rounds=rounds,
            tol=tol,
            every=every,
            optimum=optimum if optimum is None or isinstance(optimum, str) else "given",
        )
        network.transport.agree("run", options | _described_network(network))
    algorithm.check(network)
    local = network.transport.together(lambda: local_task(task, network))
    models = network.transport.together(lambda: starting_models(start, task.dim, network))
    history = History(local, network, _optimum(optimum, local, algorithm, network))
    judge = Judge(local, algorithm, network, models, tol)
    history.record(0, judge.models, judge.bytes_sent)

    spent, due, begun = 0, every or WINDOW, network.rounds
    states = iterate(local, algorithm, network, models, is_local=True)
    with progress(rounds, algorithm.name) as bar, np.errstate(over="ignore", invalid="ignore"):
        for step, state in enumerate(states, 1):
            judge.watch(step, state)
            used = max(step, network.rounds - begun)
            bar.update(used - spent)
            spent = used
            if step == due or spent >= rounds:
                due += every or max(WINDOW, step // 20)
                verdict = judge.confer(step, state)
                history.record(step, judge.models, judge.bytes_sent)
                if verdict or spent >= rounds:
                    break
    status, reason = verdict or ("round limit", f"stopped at the limit of {rounds} rounds")
    leads = network.transport.leads
    if leads and status in ("diverged", "nan"):
        warnings.warn(reason, RuntimeWarning, stacklevel=2)
    return Result(
        status, reason, step, network.rounds, judge.bytes_sent, judge.models, history.rows, leads
    )


def _described_network(network: Network) -> dict[str, str]:
    graph = network.graph
    return described(
        agents=graph.size,
        graph=np.stack([graph.source, graph.target]),
        schedule=graph.schedule,
        weights=network.weights.link,
        channel=network.channel,
        seed=network.seed,
        placement=network.placement,
    )


def _optimum(given: Any, task: Task, algorithm: Algorithm, network: Network) -> np.ndarray | None:
    if isinstance(given, str):
        if given != "auto":
            raise InputError(f"optimum must be an array, 'auto' or None, not {given!r}")
        if algorithm.regularised:
            return None
        given = task.optimum
        if given is None and task.convex:
            return centralized_optimum(task, network)
    if given is not None and np.shape(given) != (task.dim,):
        raise InputError(f"optimum must have shape ({task.dim},), not {np.shape(given)}")
    return None if given is None else np.asarray(given, float)
