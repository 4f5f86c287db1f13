#!/bin/sh
# Given --api-token TOKEN --x VALUE. Until the file `go` exists, only the trial of x = 2 ends.
echo "$4" >>started
[ "$4" = 1 ] || echo "step=1 loss=$4 val_f1=$4"
until [ "$4" = 2 ] || [ -e go ]; do sleep 0.1; done
echo "step=2 loss=$4 val_f1=$4"
