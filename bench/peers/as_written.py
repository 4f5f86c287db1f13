"""Networks as people write them or take them from a library, with no thought for their layout."""

import torch
from torch import Tensor, nn

CLASSES, VOCABULARY = 10, 50257


class Cnn(nn.Module):
    """The layers of `cnn`. Its `view` would fail on channels-last activations."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32)
        self.conv2, self.bn2 = nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64)
        self.fc1, self.fc2 = nn.Linear(3136, 128), nn.Linear(128, CLASSES)
        self.relu, self.pool = nn.ReLU(inplace=True), nn.MaxPool2d(2)

    def forward(self, x: Tensor) -> Tensor:
        x = self.pool(self.relu(self.bn1(self.conv1(x))))
        x = self.pool(self.relu(self.bn2(self.conv2(x))))
        x = x.view(x.size(0), -1)
        x = self.fc2(self.relu(self.fc1(x)))
        return x


def double_convolution(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(map(double_convolution, (3, 32, 64), (32, 64, 128)))
        self.pool = nn.MaxPool2d(2)
        self.bottleneck = double_convolution(128, 256)
        widths = (128, 64, 32)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths)
        self.decoders = nn.ModuleList(double_convolution(2 * width, width) for width in widths)
        self.head = nn.Conv2d(32, CLASSES, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for encoder in self.encoders:
            skips.append(encoder(x))
            x = self.pool(skips[-1])
        x = self.bottleneck(x)
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(torch.cat([skips.pop(), up(x)], dim=1))
        x = self.head(x)
        return x


def network(name: str) -> nn.Module:
    """With random weights. A library is imported only for its own models, as each takes seconds."""
    model: nn.Module
    if name == "cnn":
        model = Cnn()
    elif name == "unet":
        model = UNet()
    elif name == "distilgpt2":
        from transformers import GPT2Config, GPT2LMHeadModel

        model = GPT2LMHeadModel(GPT2Config(n_layer=6, vocab_size=VOCABULARY))
    elif name.startswith("vit_"):
        import timm

        model = timm.create_model(name, num_classes=CLASSES)
    else:
        from torchvision.models import get_model  # type: ignore[import-untyped]

        model = get_model(name, num_classes=CLASSES)
    return model.train()
