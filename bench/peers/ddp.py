"""One rank of a hand-tuned DistributedDataParallel loop, with or without torch.compile."""

import contextlib
import os
import sys

import torch
from torch import distributed, nn

from peers import models
from peers.rank import Rank


def main() -> None:
    rank = Rank()
    work = rank.work
    device = "cuda" if work.on_gpu else "cpu"
    distributed.init_process_group("nccl" if work.on_gpu else "gloo")
    network = models.network(work).to(device)
    if rank.compile:
        network.compile(mode="reduce-overhead" if work.on_gpu else None)
    model = nn.parallel.DistributedDataParallel(
        network, gradient_as_bucket_view=True, static_graph=True, broadcast_buffers=False
    )
    optimizer = models.optimizer(work, model, fused=True)
    schedule = models.schedule(work, optimizer)
    largest_norm = models.largest_gradient_norm(work)
    mixed = work.precision == "bf16-mixed"
    for batch in rank:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16) if mixed else contextlib.nullcontext():
            loss = models.loss(model, batch)
        loss.backward()
        if largest_norm:
            nn.utils.clip_grad_norm_(model.parameters(), largest_norm, foreach=True)
        optimizer.step()
        if schedule:
            schedule.step()
        rank.step_done()
    distributed.barrier()
    sys.stdout.flush()
    os._exit(0)  # PyTorch can deadlock while it takes a Gloo group down.


if __name__ == "__main__":
    main()
