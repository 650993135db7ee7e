"""A pandapower net's grid and power flow, from a checked copy of it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandapower as pp
import pandas as pd
from pandapower.pypower import idx_brch as br
from pandapower.pypower.idx_bus import VA, VM

from gridest.core.errors import InputError
from gridest.power.inputs.formats.assemble import check_basics
from gridest.power.inputs.formats.loaded import Loaded
from gridest.power.inputs.formats.pandapower_branches import SIDES
from gridest.power.inputs.formats.pandapower_elements import SIGNS
from gridest.power.inputs.formats.pandapower_grid import MODEL_OPTIONS, convert
from gridest.power.inputs.formats.pandapower_ids import (
    BUS_COLUMNS,
    TextIds,
    labels,
    number_text_indices,
)
from gridest.power.model.arrays import positions

UNSUPPORTED = ("tcsc",)
CONNECTED = (*SIGNS, *SIDES, *UNSUPPORTED, "dcline")  # the tables that refer to buses
# The options of `net.user_pf_options` that count besides, but only in a power flow.
FLOW_OPTIONS = ("enforce_q_lims", "enforce_p_lims", "distributed_slack", "voltage_depend_loads")


def load_net(net: pp.pandapowerNet, name: str = "") -> Loaded:
    """The net's grid, power flow and meters. The net itself is left as it is."""
    converted = Converted(net, name or str(net.name or "the net"))
    table = net.measurement.copy() if len(net.measurement) else None
    source = converted.source(net)
    return Loaded(converted.grid, converted.power_flow, table, expects_meters=True, source=source)


class Converted:
    """A net's grid, and its power flow on the grid's nodes."""

    def __init__(self, net: pp.pandapowerNet, name: str) -> None:
        with explained(name):
            self._net = _snapshot(net)
            ids = number_text_indices(self._net, CONNECTED, name)
            index = self._net.bus.index.to_numpy(int)
            check_basics(name, net.sn_mva, index)
            _check_supported(net, name)
            _number_buses_from_zero(self._net, index, ids, name)
            self.grid, self._branch_rows = convert(_shallow(self._net), index, ids, name)

    def source(self, net: pp.pandapowerNet) -> pp.pandapowerNet:
        """The net as it was given, for export. It has no results, controllers or groups."""
        twin = _shallow(self._net)  # whose empty tables are already our own
        for key, table in net.items():
            if isinstance(table, pd.DataFrame) and not key.startswith("_"):
                if key.startswith(("res_", "controller", "group")):
                    del twin[key]
                elif len(table) or key == "measurement":
                    twin[key] = table.copy()
        twin["std_types"] = {kind: dict(types) for kind, types in net.std_types.items()}
        return twin

    def power_flow(self, model: str) -> np.ndarray:
        """What `runpp` or `rundcpp` finds, at every node."""
        net, grid = _snapshot(self._net), self.grid
        pp.reset_results(net)  # the user's own, until now
        with explained(grid.name):
            if model == "dc":
                pp.rundcpp(net, **{key: net.user_pf_options[key] for key in MODEL_OPTIONS})
            else:
                # The mismatch cannot fall below the rounding error of the largest admittance.
                largest = np.abs(grid.branches.series[grid.branches.in_service]).max(initial=0)
                tolerance = max(1e-12, 1e-14 * largest)
                pp.runpp(
                    net, numba=False, lightsim2grid=False, tolerance_mva=tolerance, max_iteration=30
                )
        solved = net._ppc["bus"]
        row = np.zeros(len(grid.nodes), int)  # any will do for the star point of a dead transformer
        closed, live = grid.branches.in_service, grid.buses.node >= 0
        ends = net._ppc["branch"][self._branch_rows[closed]][:, [br.F_BUS, br.T_BUS]]
        row[grid.branches.node[closed]] = ends.real
        row[grid.buses.node[live]] = net._pd2ppc_lookups["bus"][np.flatnonzero(live)]
        angle = np.radians(solved[row, VA])
        return angle if model == "dc" else solved[row, VM] * np.exp(1j * angle)


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn pandapower's many ways of rejecting a net into one."""
    try:
        # It warns of the format of its own bundled cases.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            yield
    except InputError:
        raise
    except pp.LoadflowNotConverged as error:
        raise InputError(f"the power flow of {name} does not converge") from error
    except (
        UserWarning,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        NotImplementedError,
    ) as error:
        raise InputError(f"pandapower cannot use {name}: {error!r}") from error


def _check_supported(net: pp.pandapowerNet, name: str) -> None:
    for kind in UNSUPPORTED:
        if kind in net and len(net[kind]) and net[kind].in_service.any():
            index = net[kind].in_service.idxmax()
            raise InputError(
                f"{name}: {kind} {index} is in service, and gridest has no model of a {kind}: "
                "replace it by an impedance or by injections"
            )
    if net.user_pf_options.get("tdpf"):
        raise InputError(f"{name}: gridest has no model of temperature-dependent flow (tdpf)")
    if not (net.ext_grid.in_service.any() or (net.gen.in_service & net.gen.slack).any()):
        raise InputError(f"{name} has no external grid or slack generator in service")
    for kind in (*SIGNS, *SIDES):
        if kind in net and not net[kind].index.is_unique:
            index = net[kind].index
            raise InputError(f"{name} has two of {kind} {index[index.duplicated()][0]}")


def _shallow(net: pp.pandapowerNet) -> pp.pandapowerNet:
    twin = pp.pandapowerNet.__new__(pp.pandapowerNet)
    twin.__dict__.update(net.__dict__)
    dict.update(twin, net)
    # pandapower reads these even where it has no such element to fill them from.
    twin["_pd2ppc_lookups"] = {"ext_grid": None, "gen": None}
    return twin


def _snapshot(net: pp.pandapowerNet) -> pp.pandapowerNet:
    """A copy that pandapower may write to, but for its results. A deep one is far slower."""
    twin = _shallow(net)
    for key, table in net.items():
        if isinstance(table, pd.DataFrame) and not key.startswith(("_", "res_", "measurement")):
            twin[key] = table.copy(deep=len(table) > 0)
    given = net.user_pf_options
    kept = {key: given[key] for key in (*MODEL_OPTIONS, *FLOW_OPTIONS) if key in given}
    twin["user_pf_options"] = MODEL_OPTIONS | kept
    return twin


def _number_buses_from_zero(
    net: pp.pandapowerNet, index: np.ndarray, ids: TextIds, name: str
) -> None:
    """pandapower's look-ups are as long as the largest bus number, and trust every reference."""
    net.bus.index = pd.RangeIndex(len(index))
    if net.trafo.index.equals(numbers := pd.RangeIndex(len(net.trafo))):
        net.trafo.index = numbers  # with any other, pandas prints each mask that pandapower sets by
    for kind in CONNECTED:
        table = net.get(kind)
        if table is None or not len(table):
            continue
        for column in (*BUS_COLUMNS, "element"):
            if column not in table or (column == "element" and kind != "switch"):
                continue
            given = table[column].to_numpy(int)
            found = positions(index, given)
            if column == "element":
                found = np.where(table.et.to_numpy() == "b", found, given)
            if (found < 0).any():
                row = np.argmax(found < 0)
                called = labels(ids, kind, table.index.to_numpy())[row]
                raise InputError(
                    f"{name}: {kind} {called} is at bus {given[row]}, which does not exist"
                )
            if table[column].dtype.kind not in "iu" or (found != given).any():
                table[column] = found
