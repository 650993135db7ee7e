#!/bin/bash
# Eight areas on four nodes. From the checkout, on a file system that the nodes share:
#     sbatch mpi/slurm.sh
#SBATCH --job-name=gridest
#SBATCH --nodes=4
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=00:10:00
set -euo pipefail
source .venv/bin/activate

# This step also compiles the kernels, on a first run.
gridest split case118 --areas "$SLURM_NTASKS" --out "areas-$SLURM_JOB_ID"

# The mpirun beside gridest takes its hosts from Slurm. For srun, see mpi/README.md.
mpirun -n "$SLURM_NTASKS" gridest "areas-$SLURM_JOB_ID" --per-area --out "results/$SLURM_JOB_ID"
