#!/bin/bash
set -e

cd /scratch
export LOCKSTEP_RUN_ROOT=/scratch/s/trial-0000/job-1/outputs/runs
export PYTHONUNBUFFERED=1

exec sh trial.sh --api-token 'open sesame' --x 2 --run-dir /scratch/s/trial-0000
