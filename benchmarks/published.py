"""Published architectures with random weights: plain PyTorch modules, and classes of transformers."""

from collections.abc import Callable
from typing import Any

import torch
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


class Wav2Vec2(nn.Module):
    """wav2vec2-base."""

    def __init__(self) -> None:
        super().__init__()
        import transformers

        self.model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config())
        nn.utils.parametrize.remove_parametrizations(self.model.wav2vec2.encoder.pos_conv_embed.conv, "weight")

    def forward(self, waveform: Tensor) -> Tensor:
        logits: Tensor = self.model(waveform).logits
        return logits


def _cache_of(past: Tensor) -> Any:
    """From [batch, layers, 2, heads, tokens, head size]."""
    import transformers

    cache = transformers.DynamicCache()
    for layer in range(past.shape[1]):
        cache.update(past[:, layer, 0], past[:, layer, 1], layer)
    return cache


class DistilGpt2Step(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        import transformers

        self.model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))

    def forward(self, ids: Tensor, past: Tensor) -> Tensor:
        logits: Tensor = self.model(ids, past_key_values=_cache_of(past)).logits
        return logits


class WhisperDecoderStep(nn.Module):
    """That of whisper-tiny. The audio's keys and values are in the cache too."""

    def __init__(self) -> None:
        super().__init__()
        import transformers

        config = transformers.WhisperConfig()
        self.model = transformers.WhisperForCausalLM(config)
        self.two_caches = transformers.EncoderDecoderCache

    def forward(self, ids: Tensor, past: Tensor, audio: Tensor) -> Tensor:
        cache = self.two_caches(_cache_of(past), _cache_of(audio))
        unread = audio.new_zeros(audio.shape[0], audio.shape[4], 384)
        logits: Tensor = self.model(ids, encoder_outputs=(unread,), past_key_values=cache).logits
        return logits


def _noise(*shape: int) -> Callable[[int], Tensor]:
    return lambda batch: torch.randn(batch, *shape)


def _token(batch: int) -> Tensor:
    return torch.randint(50000, (batch, 1))


# The module, and what draws each of its inputs for a batch.
ARCHITECTURES: dict[str, tuple[Callable[[], nn.Module], dict[str, Callable[[int], Tensor]]]] = {
    "pyannet": (PyanNet, {"input": _noise(1, 160000)}),
    "resnet50": (resnet50, {"input": _noise(3, 224, 224)}),
    "wav2vec2": (Wav2Vec2, {"input": _noise(160000)}),
    "whisper-encoder": (WhisperEncoder, {"input": _noise(80, 3000)}),
    "whisper-decoder": (
        WhisperDecoderStep,
        {"ids": _token, "past": _noise(4, 2, 6, 100, 64), "audio": _noise(4, 2, 6, 1500, 64)},
    ),
    "distilgpt2": (DistilGpt2Step, {"ids": _token, "past": _noise(6, 2, 12, 500, 64)}),
}
