"""A grid as it really is, with its power flow, and the changes that can be made to it."""

import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import gridest
from gridest.power.inputs.case import load_case
from gridest.power.inputs.formats.power_flow import Dispatch


class NoPowerFlowError(Exception):
    """The drawn grid falls apart, or its power flow fails."""


@dataclass(frozen=True)
class World:
    """A grid with its dispatch. Each change returns a new one."""

    grid: object
    dispatch: Dispatch
    load: np.ndarray  # complex, per unit: the loads' part of each node's injection

    @cached_property
    def state(self):
        """The power flow's node voltages."""
        ends = self.grid.branches.node[self.grid.branches.in_service]
        graph = coo_array((np.ones(len(ends)), tuple(ends.T)), (len(self.grid.nodes),) * 2)
        if connected_components(graph, directed=False)[0] > 1:
            raise NoPowerFlowError
        try:
            return self.dispatch.power_flow(self.grid, "ac")
        except gridest.InputError as error:
            raise NoPowerFlowError from error

    def with_tables(self, **tables):
        return replace(self, grid=replace(self.grid, **tables))

    def with_branch(self, row, **values):
        return self.with_tables(branches=_edited(self.grid.branches, row, **values))

    def with_ratio(self, row, factor):
        """A branch's complex ratio, multiplied."""
        branches = self.grid.branches
        admittance = branches.admittance[row] * _through(factor)
        return self.with_branch(row, admittance=admittance, ratio=branches.ratio[row] * factor)

    def with_reactance(self, row, factor):
        branches = self.grid.branches
        impedance = 1 / branches.series[row]
        series = 1 / complex(impedance.real, impedance.imag * factor)
        added = (series - branches.series[row]) * np.array([[1, -1], [-1, 1]])
        admittance = branches.admittance[row] + added * _through(branches.ratio[row])
        return self.with_branch(row, admittance=admittance, series=series)

    def with_shunt(self, row, factor):
        """The shunt in this row of the elements, multiplied."""
        nodes, elements = self.grid.nodes, self.grid.elements
        node = self.node_of(elements.bus[row])
        total = nodes.shunt[node] + (factor - 1) * elements.shunt[row]
        return self.with_tables(
            nodes=_edited(nodes, node, shunt=total),
            elements=_edited(elements, row, shunt=factor * elements.shunt[row]),
        )

    def with_section(self, bus, branch_rows, takes_loads):
        """A new last bus, coupled to `bus`, with some of its branches and perhaps its loads."""
        grid, section = self.grid, self.grid.buses.index.max() + 1
        buses = _with_copy(grid.buses, np.argmax(grid.buses.index == bus))
        ends = np.zeros(grid.branches.bus.shape, bool)
        ends[branch_rows] = grid.branches.bus[branch_rows] == bus
        loads = (grid.elements.kind == "load") & (grid.elements.bus == bus) & takes_loads
        tables = {
            "buses": _edited(buses, -1, index=section, label=section),
            "branches": _edited(grid.branches, ends, bus=section, bus_label=section),
            "elements": _edited(grid.elements, loads, bus=section),
        }
        index = np.arange(len(grid.couplers) + 1)
        pairs = np.vstack([grid.couplers.bus, [bus, section]])
        names = np.full(len(index), "")
        tables["couplers"] = grid.couplers.between_buses(index, names, pairs, index, index >= 0)
        return self.with_tables(**tables)

    def with_last_coupler_open(self):
        """The last bus gets a node of its own. Generators and shunts stay behind."""
        grid, section = self.grid, self.grid.buses.index[-1]
        old, new = grid.buses.node[-1], len(grid.nodes)
        moved = self.load[old] if section in grid.elements.bus else 0
        tables = {
            "nodes": _edited(_with_copy(grid.nodes, old), new, shunt=0, slack_angle=np.nan),
            "buses": _edited(grid.buses, -1, node=new),
            "branches": _edited(grid.branches, grid.branches.bus == section, node=new),
            "couplers": grid.couplers.take(np.arange(len(grid.couplers) - 1)),
        }
        dispatch = _with_copy(self.dispatch, old)
        dispatch = _edited(dispatch, old, power=dispatch.power[old] + moved)
        dispatch = _edited(dispatch, new, power=-moved, held=False, slack=False)
        load = np.append(self.load, moved)
        load[old] -= moved
        return World(replace(grid, **tables), dispatch, load)

    def node_of(self, bus):
        return self.grid.buses.node[np.argmax(self.grid.buses.index == bus)]


def _through(ratio):
    """What an ideal transformer at the from end multiplies a two-port's admittances by."""
    turns = np.array([1 / ratio, 1])
    return np.outer(turns.conj(), turns)


def _edited(table, rows, **values):
    """A copy of a table of arrays, with new values in some rows of some columns."""
    columns = {name: getattr(table, name).copy() for name in values}
    for name, column in columns.items():
        column[rows] = values[name]
    return replace(table, **columns)


def _with_copy(table, row):
    return table.take(np.append(np.arange(len(table)), row))


def branch_flows(grid, state):
    """(branches, 2): the complex power into each end, per unit."""
    ends = state[grid.branches.node]
    currents = np.einsum("bij,bj->bi", grid.branches.admittance, ends)
    return ends * currents.conj() * grid.branches.in_service[:, None]


def injections(grid, state):
    """Each node's generation less its load, per unit."""
    power = abs(state) ** 2 * grid.nodes.shunt.conj()
    np.add.at(power, grid.branches.node, branch_flows(grid, state))
    return power


@cache
def _net(grid_name):
    return getattr(pandapower.networks, grid_name)()


@cache
def base_case(grid_name):
    return load_case(_net(grid_name))


@cache
def base_world(grid_name):
    """The case as it comes, with the injections of pandapower's solution."""
    net, grid, state = _net(grid_name), base_case(grid_name).grid, base_case(grid_name).power_flow()
    node = pd.Series(grid.buses.node, grid.buses.index)
    slack = ~np.isnan(grid.nodes.slack_angle)
    held = slack.copy()
    held[node[net.gen.bus[net.gen.in_service]]] = True
    loads = net.load[net.load.in_service]
    load = np.zeros(len(state), complex)
    np.add.at(load, node[loads.bus].to_numpy(), (loads.p_mw + 1j * loads.q_mvar).to_numpy())
    dispatch = Dispatch(injections(grid, state), abs(state), np.angle(state), held, slack)
    return World(grid, dispatch, load / grid.base_mva)


def as_net(grid_name, grid):
    """The case's pandapower net, with the busbar sections and line statuses of `grid`."""
    net = copy.deepcopy(_net(grid_name))
    for row in range(len(net.bus), len(grid.buses)):
        node, section = grid.buses.node[row], grid.buses.index[row]
        first = grid.buses.index[np.argmax(grid.buses.node == node)]
        pp.create_bus(net, grid.nodes.base_kv[node], index=section)
        if first != section:
            pp.create_switch(net, first, section, "b")
    for kind, columns in (("line", ["from_bus", "to_bus"]), ("trafo", ["hv_bus", "lv_bus"])):
        branches = grid.branches.take(grid.branches.kind == kind)
        net[kind][columns] = branches.bus
        net[kind]["in_service"] = branches.in_service
    net.load["bus"] = grid.elements.bus[grid.elements.kind == "load"]
    return net
