"""Published architectures that start with convolutions, as plain PyTorch modules."""

from collections.abc import Callable

from torch import Tensor, nn

from encoders import Block


class PyanNet(nn.Module):
    """pyannote's segmentation-3.0, with its sinc filters as the plain convolution that they are once trained."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.InstanceNorm1d(1, affine=True)]
        for convolution in (nn.Conv1d(1, 80, 251, stride=10, bias=False), nn.Conv1d(80, 60, 5), nn.Conv1d(60, 60, 5)):
            layers += [
                convolution,
                nn.MaxPool1d(3),
                nn.InstanceNorm1d(convolution.out_channels, affine=True),
                nn.LeakyReLU(),
            ]
        self.filters, self.features = nn.Sequential(*layers[:2]), nn.Sequential(*layers[2:])
        self.rnn = nn.LSTM(60, 128, num_layers=4, bidirectional=True, batch_first=True)
        self.head = nn.Sequential(
            nn.Linear(256, 128),
            nn.LeakyReLU(),
            nn.Linear(128, 128),
            nn.LeakyReLU(),
            nn.Linear(128, 7),
            nn.LogSoftmax(-1),
        )

    def forward(self, waveform: Tensor) -> Tensor:
        y: Tensor = self.head(self.rnn(self.features(self.filters(waveform).abs()).transpose(1, 2))[0])
        return y


def _normed(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            _normed(inputs, width, 1),
            nn.ReLU(),
            _normed(width, width, 3, stride),
            nn.ReLU(),
            _normed(width, 4 * width, 1),
        )
        self.shortcut = nn.Identity() if inputs == 4 * width else _normed(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = (self.path(x) + self.shortcut(x)).relu()
        return y


def resnet50() -> nn.Module:
    layers, inputs = [_normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            layers.append(Bottleneck(inputs, width, 2 if block == 0 and width > 64 else 1))
            inputs = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


class WhisperEncoder(nn.Module):
    """That of whisper-tiny."""

    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(80, 384, 3, padding=1), nn.GELU(), nn.Conv1d(384, 384, 3, 2, 1), nn.GELU())
        self.positions = nn.Embedding(1500, 384)
        self.blocks = nn.Sequential(*[Block(384, 6, True) for _ in range(4)], nn.LayerNorm(384))

    def forward(self, features: Tensor) -> Tensor:
        y: Tensor = self.blocks(self.front(features).transpose(1, 2) + self.positions.weight)
        return y


# The module, and the shape of one entry of its input.
ARCHITECTURES: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "pyannet": (PyanNet, (1, 160000)),
    "resnet50": (resnet50, (3, 224, 224)),
    "whisper-encoder": (WhisperEncoder, (80, 3000)),
}
