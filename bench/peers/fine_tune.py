"""One rank of ../fine_tune.py's recipe in PyTorch. Arguments: FOLDER IMAGE_SIZE EPOCHS SEED."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, Subset
from torchvision import datasets, models, transforms  # type: ignore[import-untyped]

from fine_tune import BATCH_SIZE, LEARNING_RATE, MOMENTUM, RANKS, WEIGHTS


def folder(root: Path, *geometry: object) -> datasets.ImageFolder:
    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return datasets.ImageFolder(
        root, transforms.Compose([*geometry, transforms.ToTensor(), normalise])
    )


def main() -> None:
    root, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    size, epochs, seed = map(int, sys.argv[2:])
    torch.set_num_threads(1)
    torch.manual_seed(seed * RANKS + rank)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{root}/store-{seed}", rank=rank, world_size=RANKS)

    train = folder(
        root / "train", transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip()
    )
    valid = folder(root / "valid", transforms.Resize(size), transforms.CenterCrop(size))
    network = models.resnet18()
    network.load_state_dict(load_file(hf_hub_download(WEIGHTS, "model.safetensors")))
    network.fc = nn.Linear(network.fc.in_features, len(train.classes))
    model = nn.parallel.DistributedDataParallel(network.to(memory_format=torch.channels_last))

    sampler: DistributedSampler[int] = DistributedSampler(train, seed=seed)
    loader = DataLoader(train, BATCH_SIZE, sampler=sampler)
    optimizer = torch.optim.SGD(
        model.parameters(), LEARNING_RATE, MOMENTUM, weight_decay=1e-4, nesterov=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader))
    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()

    for buffer in network.buffers():
        dist.broadcast(buffer, 0)
    network.eval()
    correct = torch.zeros(())
    with torch.no_grad():
        for images, labels in DataLoader(Subset(valid, range(rank, len(valid), RANKS)), BATCH_SIZE):
            correct += (network(images).argmax(1) == labels).sum()
    dist.all_reduce(correct)
    if rank == 0:
        (root / "accuracy").write_text(str(correct.item() / len(valid)))
    dist.barrier()
    os._exit(0)  # PyTorch can deadlock while it takes a Gloo group down.


if __name__ == "__main__":
    main()
