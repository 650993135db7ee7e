"""Follow a day of load on the three areas of IEEE 30, and plot each method's tracking error.

The load curve is made up. Every scan is a power flow plus simulated noise. `sweep` solves each scan
afresh; `online` spends one round on it, with a constant step or with steps that decay as 1/t.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd

import gridest

HOURS = np.arange(0, 24, 5 / 60)  # a scan every five minutes
METHODS = {
    "sweep": {"method": "sweep"},
    "online, constant step": {"method": "online", "memory": 3},
    "online, decaying steps": {"method": "online"},
}
METERS = [  # type, element type, side, column of the power flow's results, standard deviation
    ("v", "bus", None, "vm_pu", 0.004),
    ("p", "line", "from", "p_from_mw", 1.0),
    ("q", "line", "from", "q_from_mvar", 1.0),
    ("p", "line", "to", "p_to_mw", 1.0),
    ("q", "line", "to", "q_to_mvar", 1.0),
]


def load_level(hour):
    """A share of the case's load, with a morning and an evening peak."""
    return 0.55 + 0.3 * np.exp(-(((hour - 9) / 3) ** 2)) + 0.45 * np.exp(-(((hour - 18) / 3) ** 2))


def meter_table(net):
    rows = [
        (f"{column} {element}", kind, table, element, side, 0.0, std_dev)
        for kind, table, side, column, std_dev in METERS
        for element in net[table].index
    ]
    names = ["name", "measurement_type", "element_type", "element", "side", "value", "std_dev"]
    return pd.DataFrame(rows, columns=names)


def power_flows(net):
    """For each scan, what perfect meters would read, and the true angles."""
    load, generation = net.load[["p_mw", "q_mvar"]].copy(), net.gen.p_mw.copy()
    readings, angles = [], []
    for level in load_level(HOURS):
        net.load[["p_mw", "q_mvar"]], net.gen.p_mw = level * load, level * generation
        pp.runpp(net, numba=False, recycle={"bus_pq": True, "gen": True, "trafo": False})
        readings.append(np.hstack([net[f"res_{t}"][column] for _, t, _, column, _ in METERS]))
        angles.append(net.res_bus.va_degree.to_numpy(copy=True))
    return np.array(readings), np.array(angles)


net = pandapower.networks.case30()
meters = meter_table(net)
readings, true_angles = power_flows(net)
scans = pd.DataFrame(np.random.default_rng(0).normal(readings, meters.std_dev), columns=meters.name)
scans.insert(0, "time", HOURS)

figure, (above, below) = plt.subplots(
    2, sharex=True, height_ratios=(1, 3), figsize=(8, 5.5), layout="constrained"
)
errors = {}
for label, options in METHODS.items():
    estimates = list(gridest.Estimator(net, meters, areas="case", **options).stream(scans))
    angles = np.array([estimate.table("bus")["va_degree"] for estimate in estimates])
    errors[label] = np.sqrt(np.mean((angles - true_angles) ** 2, axis=1))
    rounds = np.median([estimate.rounds for estimate in estimates])
    print(f"{label:23} rounds a scan: {rounds:2.0f}   mean error: {errors[label].mean():.3f}°")
    below.semilogy(HOURS, errors[label], lw=0.9, label=label)

above.plot(HOURS, load_level(HOURS), color="black")
above.set(title="A simulated day on IEEE 30, in three areas", ylabel="load level")
below.set(xlabel="hour", ylabel="RMS angle error (degrees)", xlim=(0, 24), xticks=range(0, 25, 3))
figure.legend(loc="outside lower center", ncols=3, frameon=False)
Path("results").mkdir(exist_ok=True)
figure.savefig("results/day_of_load.png", dpi=130)
print("The plot is results/day_of_load.png")
