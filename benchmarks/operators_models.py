"""Operators' models against PowSyBl: `python benchmarks/operators_models.py [FOLDER]`.

Without a folder of models, it takes some that come with pypowsybl.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

import numpy as np
import pypowsybl as pp

import gridest
from gridest.power.inputs.formats.powsybl_network import load_network
from tests.power.inputs.operators_models import (
    BRANCHES,
    central,
    estimated_voltages,
    meters_of,
    voltages,
)

BUNDLED = ("ieee300", "micro_grid_be_network", "four_substations_node_breaker_network")


def solves(network, **options):
    exact = {"newtonRaphsonConvEpsPerEq": "1e-11"}
    parameters = pp.loadflow.Parameters(provider_parameters=exact, **options)
    return pp.loadflow.run_ac(network, parameters)[0].status.name == "CONVERGED"


def flow_error(path, network):
    """The largest gap in MVA between an estimated flow and PowSyBl's."""
    given = meters_of(network)
    meters = central(path, given[given.element_type.isin(["bus", *BRANCHES])]).meters
    flows = meters[meters.element_type != "bus"]
    gaps = (flows.value - flows.estimate) ** 2
    return np.sqrt(gaps.groupby([flows.element, flows.side]).sum().max())


def voltage_error(path):
    """The largest gap in per unit between an estimated voltage and the stored one."""
    stored = voltages(pp.network.load(path))
    estimated = estimated_voltages(central(path, noise=0))[stored.index]
    return np.abs(estimated - stored).max(skipna=False)


def agreement(path):
    network = pp.network.load(path)
    if solves(network):
        return f"flows within {flow_error(path, network):.0e} MVA"
    found = f"stored voltages within {voltage_error(path):.0e} pu"
    network = pp.network.load(path)
    if solves(network, use_reactive_limits=False):
        found += f"; without reactive limits, flows within {flow_error(path, network):.0e} MVA"
    return found


def milliseconds(path):
    """The medians of PowSyBl's loading and of our conversion, each time of a fresh network."""
    times = []
    for _ in range(7):
        start = time.perf_counter()
        network = pp.network.load(path)
        loaded = time.perf_counter()
        load_network(network, path.name)
        times.append([loaded - start, time.perf_counter() - loaded])
    return 1000 * np.median(times, axis=0)


def main(folder):
    warnings.simplefilter("ignore", gridest.UntrustedEstimate)
    print("| Model | Agreement | PowSyBl loads (ms) | gridest converts (ms) |\n|---|---|---|---|")
    for path in sorted(folder.iterdir()):
        loading, converting = milliseconds(path)
        print(f"| {path.name} | {agreement(path)} | {loading:.0f} | {converting:.0f} |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            for name in BUNDLED:
                getattr(pp.network, f"create_{name}")().save(Path(temporary, f"{name}.xiidm"))
            main(Path(temporary))
