#!/bin/bash
set -e

cd /scratch
export LOCKSTEP_RUN_ROOT=/scratch/s/trial-0001/job-1/outputs/runs
export PYTHONUNBUFFERED=1

exec sh trial.sh --api-token 'open sesame' --x 3 --run-dir /scratch/s/trial-0001
