"""The plain pandapower script that `mpirun -n 8 gridest case118` is timed against.

It does the same job: a power flow, the full meter plan with noise, and an estimate.
"""

import numpy as np
import pandapower as pp
import pandapower.networks
from pandapower.estimation import estimate

net = pandapower.networks.case118()
pp.runpp(net)
random = np.random.default_rng(0)


def meter(kind, table, element, value, std_dev, side=None):
    value += std_dev * random.normal()
    pp.create_measurement(net, kind, table, value, std_dev, element, side=side)


shunts = net.res_shunt.groupby(net.shunt.bus).sum().reindex(net.bus.index, fill_value=0)
for bus, result in net.res_bus.iterrows():
    meter("v", "bus", bus, result.vm_pu, 0.004)
    meter("p", "bus", bus, result.p_mw - shunts.p_mw[bus], 1.0)
    meter("q", "bus", bus, result.q_mvar - shunts.q_mvar[bus], 1.0)
for table, sides in (("line", ("from", "to")), ("trafo", ("hv", "lv"))):
    for index, result in net[f"res_{table}"].iterrows():
        for side in sides:
            meter("p", table, index, result[f"p_{side}_mw"], 1.0, side)
            meter("q", table, index, result[f"q_{side}_mvar"], 1.0, side)
assert estimate(net, tolerance=1e-8)["success"]
print(net.res_bus_est.head())
