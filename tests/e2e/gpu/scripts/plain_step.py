"""The forward and backward pass of `lockstep train --model-arch mlp`, marked by a wait."""

import os

import torch
from torch import nn

layers = [
    nn.Linear(784, 256),
    nn.ReLU(True),
    nn.Linear(256, 128),
    nn.ReLU(True),
    nn.Linear(128, 10),
]
model = nn.Sequential(nn.Flatten(), *layers).cuda()
images = torch.zeros(24, 1, 28, 28, dtype=torch.uint8, device="cuda")
labels = torch.zeros(24, dtype=torch.long, device="cuda")
one = torch.ones((), device="cuda")
torch.cuda.synchronize()
nn.functional.cross_entropy(model(images.float().div_(255)), labels).backward(one)
os._exit(0)  # PyTorch can abort if the GPU's backward thread outlives the interpreter.
