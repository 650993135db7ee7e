"""Settings that must be made before NumPy and matplotlib load, here and in launched processes."""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # tests run side by side
os.environ["MPLBACKEND"] = "agg"
