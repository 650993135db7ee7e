"""Mistakes that spoil many meters at once. Each is put to the test by estimating without it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gridest.power.area import Area
from gridest.power.diagnosis.bad_data import threshold
from gridest.power.kernel.equations import CURRENT, POWER, VOLTAGE
from gridest.power.meters import ALL_BRANCHES
from gridest.power.team import Team

KILOWATTS = "powers look like kW and kvar; they should be in MW and Mvar"
_BRANCHES = 3  # the most that are tried


class Cause(NamedTuple):
    """A mistake, and each local area's values and branch states with it undone."""

    text: str
    values: list[np.ndarray]
    in_service: list[np.ndarray]


def _at_node(area: Area, per_node: np.ndarray) -> np.ndarray:
    return np.repeat(per_node[area.node_at[area.sites.at]], 2)


def _is_injection(area: Area) -> np.ndarray:
    return (area.kind == POWER) & (area.branch == ALL_BRANCHES) & ~area.exact


def _flip_injections(area: Area) -> np.ndarray:
    return np.where(_is_injection(area), -area.value, area.value)


def _from_kilowatts(area: Area) -> np.ndarray:
    return np.where(area.kind == POWER, area.value / 1000, area.value)


def powers_are_impossible(team: Team) -> bool:
    """Whether several meters read more than their branches could carry at any angle."""
    tallies = []
    for area in team.areas:
        most = np.repeat(np.add.reduceat(abs(area.system.model.y), area.sites.start[:-1]), 2)
        is_power = area.used & (area.kind == POWER) & ~area.exact
        beyond = abs(area.value) > most + 6 * np.sqrt(area.variance)
        tallies.append(np.array([np.sum(is_power & beyond), np.sum(is_power)], float))
    impossible, powers = team.relay.total(tallies)
    return bool(impossible > powers / 100)


def _from_amperes(area: Area) -> np.ndarray:
    return np.where((area.kind == CURRENT) & ~area.second, area.value / 1000, area.value)


def _from_kilovolts(area: Area) -> np.ndarray:
    base = _at_node(area, area.part.grid.nodes.base_kv)
    in_kv = (area.kind == VOLTAGE) & ~area.second & (abs(area.value - base) < 0.3 * base)
    return np.divide(area.value, base, out=area.value.copy(), where=in_kv)


def _without_shunts(area: Area) -> np.ndarray:
    drawn = _at_node(area, area.part.grid.nodes.shunt).conj()
    squared = np.repeat(np.exp(2 * area.system.state.real[area.sites.at]), 2)
    power = squared * np.where(area.second, drawn.imag, drawn.real)
    return area.value + np.where(_is_injection(area), power, 0)


_MISTAKES: dict[str, Callable[[Area], np.ndarray]] = {
    "voltages look like kV; they should be in pu": _from_kilovolts,
    "injections have the opposite sign; bus power counts load as positive": _flip_injections,
    KILOWATTS: _from_kilowatts,
    "currents look like A; they should be in kA": _from_amperes,
    "shunt power is counted in the injections; a bus measurement excludes it": _without_shunts,
}


def likely_causes(team: Team, explained: bool) -> list[Cause]:
    """The causes worth testing. Where removals `explained` the misfit, few are."""
    assert team.census is not None
    limit = threshold(team.census.readings)
    misfits = []
    for area in team.areas:
        area.system.evaluate()
        residual = np.nan_to_num(area.system.residual.ravel())
        far_off = area.used & ~area.exact & (residual**2 > limit**2 * area.variance)
        misfits.append(np.where(area.removed | far_off, residual, 0))
    return [*_value_causes(team, misfits, explained), *_branch_causes(team, misfits, limit)]


def _value_causes(team: Team, misfits: list[np.ndarray], explained: bool) -> Iterator[Cause]:
    mended = [[undo(area) for undo in _MISTAKES.values()] for area in team.areas]
    tallies = []
    for area, misfit, candidates in zip(team.areas, misfits, mended, strict=True):
        changes = np.array(candidates) - area.value
        altered = np.count_nonzero((changes != 0) & area.reachable, axis=1)
        cured = np.count_nonzero(abs(misfit + changes) < abs(misfit) / 2, axis=1)
        tallies.append(np.concatenate([altered, cured, [np.count_nonzero(misfit)]], dtype=float))
    total = team.relay.total(tallies)
    altered, cured = total[:-1].reshape(2, -1)
    states = [area.in_service for area in team.areas]
    for index, text in enumerate(_MISTAKES):
        fits = altered[index] and (not explained or cured[index] >= max(total[-1] / 2, 1))
        # Any powers would fit once they are a thousand times smaller than their errors.
        if fits and (text != KILOWATTS or powers_are_impossible(team)):
            yield Cause(text, [candidates[index] for candidates in mended], states)


def _branch_causes(team: Team, misfits: list[np.ndarray], limit: float) -> Iterator[Cause]:
    """Branches with misfit power at both ends, unless a meter shows them carrying power."""
    node_lists, scores = [], []
    for area, misfit in zip(team.areas, misfits, strict=True):
        power = np.where(area.kind == POWER, abs(misfit), 0)
        score = np.bincount(np.repeat(area.sites.at, 2), power, len(area.node_ids))
        shared = area.system.border.start + np.flatnonzero(score[area.system.border])
        node_lists.append(np.column_stack([area.node_ids[shared], score[shared]]))
        scores.append(score)
    node, shared_score = np.concatenate(team.relay.share(node_lists)).reshape(-1, 2).T

    lists = []
    for area, score in zip(team.areas, scores, strict=True):
        part, branches = area.part, area.part.grid.branches
        score, held = score[part.position].astype(float), np.isin(node, part.node_ids)
        score[np.searchsorted(part.node_ids, node[held])] = shared_score[held]
        rank = np.where(branches.node[:, 0] >= 0, score[branches.node].min(1), 0)
        on_branch = area.present & (area.branch >= 0) & (area.kind == POWER)
        rank[area.branch[on_branch & (area.value**2 > limit**2 * area.variance)]] = 0
        best = np.argsort(-rank, kind="stable")[:_BRANCHES]
        lists.append(np.column_stack([part.branch_ids[best], rank[best]])[rank[best] > 0])
    found = np.concatenate(team.relay.share(lists)).reshape(-1, 2)
    ranked = dict.fromkeys(found[np.argsort(-found[:, 1], kind="stable"), 0].astype(int).tolist())

    for branch in list(ranked)[:_BRANCHES]:
        texts = [np.array(list(_describe(area, branch).encode())) for area in team.areas]
        text = max((bytes(t.astype(np.uint8)) for t in team.relay.share(texts)), key=len).decode()
        states = [area.in_service ^ (area.part.branch_ids == branch) for area in team.areas]
        yield Cause(text, [area.value for area in team.areas], states)


def _describe(area: Area, branch: int) -> str:
    branches = area.part.grid.branches
    for row in np.flatnonzero(area.part.branch_ids == branch):
        said, seems = ("in", "out of") if area.in_service[row] else ("out of", "in")
        return (
            f"the status of {branches.kind[row]} {branches.index[row]} looks wrong; "
            f"the grid has it {said} service, but the meters fit it {seems} service"
        )
    return ""
