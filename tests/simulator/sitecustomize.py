"""Gives a torch that was built for CPUs the parts of torch.cuda that Lightning calls."""

import ctypes
import importlib.machinery
import os
import sys
from pathlib import Path


def load_simulator(torch_directory):
    """After the LibTorch of this torch, but before anything has asked that about CUDA."""
    ctypes.CDLL(os.path.join(torch_directory, "lib/libtorch.so"))
    return ctypes.CDLL(str(Path(__file__).with_name("libtorch_cuda.so")))


def fill_in(cuda):
    import torch

    simulator = load_simulator(torch.__path__[0])

    def nothing(*_, **__):
        pass

    def seed(value):
        simulator.simulated_gpu_seed(ctypes.c_uint64(value))

    def set_device(device):
        torch._C._accelerator_setDeviceIndex(cuda._get_device_index(device))

    def copy_of(storage, device):  # UntypedStorage() itself knows only the devices of its build.
        room = torch.empty(storage.nbytes(), dtype=torch.uint8, device=device)
        return room.untyped_storage().copy_(storage)

    torch.UntypedStorage.clone = lambda self: copy_of(self, self.device)
    torch.UntypedStorage.to = lambda self, *, device, non_blocking=False: copy_of(self, device)
    vars(cuda).update(
        _lazy_init=nothing,
        empty_cache=nothing,
        is_available=lambda: simulator.simulated_gpu_count() > 0,
        device_count=lambda: simulator.simulated_gpu_count(),
        current_device=lambda: torch._C._accelerator_getDeviceIndex(),
        set_device=set_device,
        synchronize=lambda device=None: torch._C._accelerator_synchronizeDevice(-1),
        manual_seed=seed,
        manual_seed_all=seed,
        get_rng_state_all=list,
        set_rng_state_all=nothing,
        get_device_capability=lambda device=None: (7, 0),
        get_device_name=lambda device=None: "Simulated",
        is_bf16_supported=lambda including_emulation=True: True,
        is_current_stream_capturing=lambda: False,
    )


class Finder(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name == "torch._C":
            load_simulator(path[0])
        if name != "torch.cuda":
            return None
        spec = super().find_spec(name, path, target)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), fill_in(module))
        return spec


sys.meta_path.insert(0, Finder)
