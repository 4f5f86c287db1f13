"""An ordinary DistributedDataParallel script. Prints the weight after one step of SGD."""

import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank = dist.get_rank()
layer = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(layer.weight)
model = DistributedDataParallel(layer)
try:
    model(torch.tensor([[rank + 1.0]])).sum().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    print(f"weight {layer.weight.item()} on {dist.get_world_size()} ranks")
    if "--fail" in sys.argv and rank == 1:
        raise ValueError("bad sample 17")
    dist.barrier()
finally:
    del model
    dist.destroy_process_group()
