#!/bin/bash
#SBATCH --job-name=lockstep
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --time=01:00:00
#SBATCH --output=/scratch/slurm/job.log
#SBATCH --open-mode=append
#SBATCH --signal=USR1@300
#SBATCH --requeue
set -e

# Slurm soon forgets a job that has ended, so leave its result for `lockstep wait`.
lockstep_result=/scratch/slurm/.job-state/exit-status
trap 'echo $? >"$lockstep_result"' EXIT
trap 'exit 143' TERM

export LOCKSTEP_RUN_ROOT=/scratch/slurm/outputs/runs

srun --nodes=1 --ntasks=1 --ntasks-per-node=1 --kill-on-bad-exit=1 \
    lockstep train
