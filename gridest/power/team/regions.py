"""Connected sets of nodes that may span areas, and sums over them."""

from typing import NamedTuple

import numpy as np

from gridest.power.model.arrays import components
from gridest.power.team.team import Team


class Regions(NamedTuple):
    """For each node of one area, the region that it lies in."""

    lowest: np.ndarray  # the region's lowest node number, which names it in every area
    totals: np.ndarray  # (nodes, k): the sums over the whole region


def find_regions(team: Team, edges: list[np.ndarray], values: list[np.ndarray]) -> list[Regions]:
    """Join the nodes that `edges` connect in any area, and add up the (nodes, k) `values`."""
    own = [
        _join(area.node_ids, pairs, numbers)
        for area, pairs, numbers in zip(team.areas, edges, values, strict=True)
    ]
    if not team.shares_border:
        return own

    # A border node joins the regions that its holders have it in. Each region's sums travel once.
    lists = []
    for area, regions in zip(team.areas, own, strict=True):
        border = area.border
        lowest, totals = regions.lowest[border], regions.totals[border]
        is_first = np.zeros(len(lowest), bool)
        is_first[np.unique(lowest, return_index=True)[1]] = True
        lists.append(np.column_stack([area.node_ids[border], lowest, totals * is_first[:, None]]))
    shared = team.relay.rows(lists, lists[0].shape[1])
    ids, pairs = np.unique(shared[:, :2].astype(int), return_inverse=True)
    pairs = pairs.reshape(-1, 2)
    whole = _join(ids, pairs, _sums(pairs[:, 0], shared[:, 2:], len(ids)))

    joined = []
    for regions in own:
        place = np.searchsorted(ids, regions.lowest).clip(max=len(ids) - 1)
        crosses = ids[place] == regions.lowest
        lowest = np.where(crosses, whole.lowest[place], regions.lowest)
        totals = np.where(crosses[:, None], whole.totals[place], regions.totals)
        joined.append(Regions(lowest, totals))
    return joined


def _join(ids: np.ndarray, edges: np.ndarray, values: np.ndarray) -> Regions:
    region = components(edges, len(ids))
    lowest = np.full(len(ids), ids.max())
    np.minimum.at(lowest, region, ids)
    return Regions(lowest[region], _sums(region, values, len(ids))[region])


def _sums(group: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    return np.column_stack([np.bincount(group, column, size) for column in values.T])
