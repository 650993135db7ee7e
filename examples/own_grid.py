"""Estimate a net of your own from its own meters, one of which is wired the wrong way round."""

import numpy as np
import pandapower as pp

import gridest

# A 110 kV ring with one chord, run by two operators.
net = pp.create_empty_network()
towns = {"Quay": "west", "Mill": "west", "Ford": "west", "Moor": "east", "Dale": "east"}
buses = [pp.create_bus(net, vn_kv=110, name=town) for town in towns]
pp.create_ext_grid(net, buses[0], vm_pu=1.03)
for start, end, km in [(0, 1, 20), (1, 2, 15), (2, 3, 30), (3, 4, 12), (4, 0, 35), (1, 3, 25)]:
    pp.create_line(net, start, end, km, "243-AL1/39-ST1A 110.0")
for bus, megawatts in [(1, 25), (2, 18), (3, 30), (4, 22)]:
    pp.create_load(net, bus, p_mw=megawatts, q_mvar=megawatts / 4)

# Simulated readings: a power flow plus noise. Real ones go into the same table.
pp.runpp(net, numba=False)
random = np.random.default_rng(0)


def meter(name, kind, element_type, element, value, std_dev, side=None):
    reading = random.normal(value, std_dev)
    pp.create_measurement(net, kind, element_type, reading, std_dev, element, side, name=name)


for bus, town in enumerate(towns):
    meter(f"{town} V", "v", "bus", bus, net.res_bus.vm_pu[bus], 0.003)
    meter(f"{town} P", "p", "bus", bus, net.res_bus.p_mw[bus], 0.5)
    meter(f"{town} Q", "q", "bus", bus, net.res_bus.q_mvar[bus], 0.5)
for line, flow in net.res_line.iterrows():
    meter(f"line {line} P", "p", "line", line, flow.p_from_mw, 0.5, "from")
    meter(f"line {line} Q", "q", "line", line, flow.q_from_mvar, 0.5, "from")
net.measurement.loc[net.measurement.name == "line 5 P", "value"] *= -1

estimate = gridest.estimate(net, areas=dict(zip(buses, towns.values(), strict=True)))

print(estimate)
print(estimate.bus[["name", "area", "vm_pu", "va_degree", "vm_std_pu"]].round(4))
bad = estimate.meters.query("status == 'bad'")
print(bad[["name", "value", "estimate", "reason"]].round(2).to_string())
