"""One rank of `mlp` as torchrun's elastic restart wants it: elastic.py DIRECTORY TIMEOUT."""

import itertools
import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed, nn

from peers import models

STEPS_AN_EPOCH = 43


def main() -> None:
    directory = Path(sys.argv[1])
    distributed.init_process_group("gloo")
    network = nn.Sequential(*models.dense(784, 256, 128, 10))
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    saved = directory / "state.pt"
    if saved.exists():
        weights, moments = torch.load(saved)
        network.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    model = nn.parallel.DistributedDataParallel(network)
    size = 192 // distributed.get_world_size()
    for step in itertools.count(1):
        optimizer.zero_grad()
        models.loss(model, (torch.rand(size, 784), torch.randint(10, (size,)))).backward()
        optimizer.step()
        if step == 1:  # The ranks need longer than this to meet.
            distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=float(sys.argv[2])))
        if distributed.get_rank() != 0:
            continue
        with open(directory / "steps", "a") as file:
            print(step, file=file)
        if step % STEPS_AN_EPOCH == 0:
            torch.save((network.state_dict(), optimizer.state_dict()), directory / "new.pt")
            (directory / "new.pt").replace(saved)


if __name__ == "__main__":
    main()
