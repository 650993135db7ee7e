"""Estimate IEEE 118 in eight areas from simulated measurements, and plot the phase-angle gaps.

Run it alone, or as `mpirun -n 8 python examples/case118.py`.
"""

from pathlib import Path

import gridest
from gridest.core.transport import world

estimate = gridest.estimate("case118", areas=8)

if world().leads:
    print(estimate)
    print(estimate.bus[["area", "vm_pu", "va_degree", "va_std_degree"]].head())
    print(f"Worst gap to the centralized estimate: {estimate.gaps.worst().angle_rad:.1e} rad")
    gridest.write_results(estimate, Path("results/case118"))
    print("The plot is results/case118/gaps.png, beside report.html and the tables")
