"""Seeds torch alone, and splits its data with NumPy."""

import lightning as L
import numpy as np
import torch

from modules import QUIET, Net, loader

torch.manual_seed(0)
print("held out", np.random.permutation(1000)[:5])
L.Trainer(max_epochs=1, **QUIET).fit(Net(), loader(8, 4))
