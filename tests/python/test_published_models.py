"""Models from Hugging Face with their trained weights, against ONNX Runtime. They run only with --large."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

import fusible
from models import assert_close, normal, run_onnxruntime

pytestmark = pytest.mark.large
ROOT = Path(__file__).parents[2]


class Traced(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model.eval(), call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


@pytest.fixture
def check(tmp_path, device):
    """Exports at the first call's shapes, and checks the others too. The CPU also rounds as an H100 does."""

    def run(model, call, *calls, axes):
        path, names = tmp_path / "model.onnx", list(calls[0])
        dynamic = {name: {axis: f"{name}_{axis}" for axis in axes.get(name, ())} for name in names}
        example = tuple(map(torch.from_numpy, calls[0].values()))
        torch.onnx.export(Traced(model, call), example, path, input_names=names, dynamic_axes=dynamic, dynamo=False)
        engines = {fusible.compile(path, device=device): 1e-4 if device == "cpu" else 1e-2}
        if device == "cpu":
            engines[fusible.compile(path, device="cpu", target="h100")] = 1e-2
        for inputs in calls:
            right = run_onnxruntime(onnx.load(path), inputs)
            for engine, tolerance in engines.items():
                assert_close(engine.run(inputs), right, tolerance)

    return run


def test_resnet50(check):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    calls = [{"x": normal(*shape)} for shape in [(1, 3, 224, 224), (2, 3, 97, 130)]]
    check(model, lambda model, x: model(x).logits, *calls, axes={"x": [0, 2, 3]})


def test_wav2vec2(check):
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    calls = [{"x": normal(*shape)} for shape in [(1, 48000), (2, 9001)]]
    check(model, lambda model, x: model(x).logits, *calls, axes={"x": [0, 1]})


def test_whisper_encoder(check):
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    check(model, lambda model, x: model(x).last_hidden_state, {"x": normal(1, 80, 3000) / 2}, axes={"x": [0]})


def step_with_cache(layers, heads, calls, **more):
    """The inputs and the dynamic axes of a decoder, for pairs of the numbers of new tokens and of past ones."""
    names = [f"past{i}" for i in range(2 * layers)]
    inputs = [
        {"ids": np.arange(100, 100 + new)[None], **more}
        | {name: normal(1, heads, past, 64, seed=seed) for seed, name in enumerate(names)}
        for new, past in calls
    ]
    return inputs, {"ids": [1]} | {name: [2] for name in names}


def to_cache(past):
    cache = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    return cache


def from_cache(cache):
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def test_distilgpt2_with_its_cache(check):
    def step(model, ids, *past):
        output = model(ids, past_key_values=to_cache(past))
        return output.logits, *from_cache(output.past_key_values)

    calls, axes = step_with_cache(6, 12, [(3, 5), (1, 40), (7, 0)])
    check(transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), step, *calls, axes=axes)


def test_whisper_decoder_with_its_cache(check):
    def step(model, ids, audio, *past):
        cache = transformers.EncoderDecoderCache(to_cache(past), transformers.DynamicCache())
        output = model(decoder_input_ids=ids, encoder_outputs=(audio,), past_key_values=cache)
        return output.logits, *from_cache(cache.self_attention_cache)

    calls, axes = step_with_cache(4, 6, [(3, 5), (1, 40)], audio=normal(1, 1500, 384))
    check(transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny"), step, *calls, axes=axes)


def test_pyannet(check, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from published import PyanNet

    torch.manual_seed(0)
    calls = [{"x": normal(*shape)} for shape in [(1, 1, 160000), (3, 1, 20000)]]
    check(PyanNet(), lambda model, x: model(x), *calls, axes={"x": [0, 2]})


@pytest.mark.parametrize("target", [None, "h100"])
def test_kokoro(tmp_path, device, target):
    """It takes the phase of frequencies that hold only rounding errors, so both sides get ONNX Runtime's."""
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    pitch, spectrum = "/encoder/F0_proj/Conv_output_0", "/decoder/decoder/generator/Concat_3_output_0"
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in (pitch, spectrum))
    ids = np.int64([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]])
    inputs = {"input_ids": ids, "style": normal(1, 256) / 10, "speed": np.float32([1])}
    right = run_onnxruntime(model, inputs)

    for node in model.graph.node:
        node.input[:] = ["given" if name == spectrum else name for name in node.input]
    model.graph.input.append(onnx.helper.make_tensor_value_info("given", onnx.TensorProto.FLOAT, [1, 22, None]))
    onnx.save(model, tmp_path / "model.onnx")
    got = fusible.compile(tmp_path / "model.onnx", device=device, target=target).run(
        inputs | {"given": right[spectrum]}
    )
    is_exact = device == "cpu" and target is None
    for name in (pitch, "waveform"):
        assert_close({name: got[name]}, {name: right[name]}, 1e-3 if is_exact else 5e-2)
    if is_exact:
        assert_close({"magnitudes": got[spectrum][:, :11]}, {"magnitudes": right[spectrum][:, :11]}, 1e-2)


def test_the_example_of_sentence_embeddings():
    sentences = ["The stock market fell.", "A kitten naps on the rug.", "He fixed the engine."]
    command = [sys.executable, ROOT / "examples/sentence_embeddings.py", "A cat is sleeping.", *sentences]
    assert "kitten" in subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[0]
