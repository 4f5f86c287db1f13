"""Stock optimizers that take PyTorch's fused kernels."""

import contextlib

import pytest
import torch

from lockstep.optimizers import fuse


@pytest.mark.parametrize(
    ("kind", "options", "fuses"),
    [
        (torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}, True),
        (torch.optim.SGD, {}, True),
        (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.5}, False),
        (torch.optim.AdamW, {}, True),
    ],
)
def test_they_update_as_before_when_a_parameter_begins_late(kind, options, fuses):
    def train(prepare):
        torch.manual_seed(0)
        parameters = [torch.randn(70, requires_grad=True) for _ in range(2)]
        optimizer, were_fused = kind(parameters, 0.1, **options), set()
        for step in range(4):
            for one in parameters[: 1 + step // 2]:
                one.grad = torch.randn(70)
            version = parameters[0]._version
            with contextlib.ExitStack() as undo:
                prepare(optimizer, undo)
                were_fused.add(bool(optimizer.param_groups[0]["fused"]))
                optimizer.step()
            assert parameters[0]._version > version
        return parameters, were_fused

    (ours, were_fused), (stock, _) = train(fuse), train(lambda *_: None)
    assert were_fused == {fuses}
    torch.testing.assert_close(ours, stock)
