#!/bin/bash
set -e

cd /scratch
export LOCKSTEP_RUN_ROOT=/scratch/local/outputs/runs

exec sh -c 'echo first; exit 3' sh --api-token sesame
