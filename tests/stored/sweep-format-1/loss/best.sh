#!/bin/sh
# Runs trial 0 again.
cd /scratch || exit
lockstep submit --time=600.0 -- sh trial.sh --api-token 'open sesame' --x 2 "$@"
