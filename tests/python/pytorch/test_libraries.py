"""Unedited models of PyTorch, transformers and diffusers, at small sizes."""

import pytest
import torch
import transformers
from torch import nn
from torch.export import Dim

import fusible
from modules import assert_same, kinds, on

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
TOKENS = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}


def padding(batch, tokens):
    return torch.arange(tokens) >= torch.linspace(tokens, 2, batch).long()[:, None]


def text(batch, tokens):
    return {"input_ids": torch.randint(50, (batch, tokens)), "attention_mask": (~padding(batch, tokens)).long()}


def run_both(module, calls, device, **options):
    module, calls = on(device, (module.eval(), calls))
    engine = fusible.compile(module, calls[0], device=device, **options)
    return engine, [(engine(**call), module(**call)) for call in calls]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_the_encoder_leaves_zeros_where_its_fast_path_does(device):
    module = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2, nn.LayerNorm(16))
    masks = padding(3, 5), padding(1, 9), padding(4, 6).flip(1)
    calls = [{"src": torch.randn(*mask.shape, 16), "src_key_padding_mask": mask} for mask in masks]
    engine, results = run_both(module, calls, device, dynamic_shapes=dict.fromkeys(calls[0], TOKENS))
    assert_same(*zip(*results))
    assert kinds(engine.plan()).count("attention") == 2


def test_a_transformer_with_a_causal_mask_and_attention_weights(check):
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.transformer = nn.Transformer(16, 2, 1, 1, 32, batch_first=True)
            self.attention = nn.MultiheadAttention(16, 4, kdim=16, vdim=16)

        def forward(self, source, target):
            mask = nn.Transformer.generate_square_subsequent_mask(target.shape[1], target.device)
            y, source = self.transformer(source, target, tgt_mask=mask).transpose(0, 1), source.transpose(0, 1)
            return self.attention(y, source, source)

    calls = [(torch.randn(batch, n, 16), torch.randn(batch, m, 16)) for batch, n, m in ((2, 5, 3), (1, 1, 7))]
    check(Both(), *calls, dynamic_shapes=(TOKENS, TOKENS))


def test_bert(device):
    module = transformers.BertModel(transformers.BertConfig(vocab_size=50, **SIZES))
    calls = [text(2, 7), text(1, 3), text(5, 20)]
    engine, results = run_both(module, calls, device, dynamic_shapes=dict.fromkeys(calls[0], TOKENS))
    assert_same(*zip(*results))
    assert kinds(engine.plan()).count("attention") == 2


def test_vit(device):
    module = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=16, patch_size=4, **SIZES))
    calls = [{"pixel_values": torch.randn(batch, 3, 16, 16)} for batch in (2, 3)]
    engine, results = run_both(module, calls, device, dynamic_shapes=[{0: Dim("batch")}])
    assert_same(*zip(*results))
    assert kinds(engine.plan()).count("attention") == 2


def test_gpt2_returns_its_cache(device):
    module = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=2))
    calls = [text(2, 7), text(3, 12)]
    engine, results = run_both(module, calls, device, dynamic_shapes=dict.fromkeys(calls[0], TOKENS))
    for got, right in results:
        assert_same(got.logits, right.logits)
        step = on(device, torch.randint(50, (len(got.logits), 1)))
        assert_same(*(module(step, past_key_values=first.past_key_values).logits for first in (got, right)))
    assert kinds(engine.plan()).count("attention") == 2


def test_llama_decodes_from_its_cache(device):
    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, num_key_value_heads=1, **SIZES))
    module, prompt, steps = on(device, (module.eval(), torch.randint(50, (2, 5)), torch.randint(50, (3, 2, 1))))
    ours, theirs = (module(prompt).past_key_values for _ in range(2))
    lengths = {"past_key_values": {"layers": [{"keys": {2: Dim.DYNAMIC}, "values": {2: Dim.DYNAMIC}}] * 2}}
    engine = fusible.compile(module, steps[0], {"past_key_values": ours}, dynamic_shapes=lengths, device=device)
    for step in steps:
        assert_same(engine(step, past_key_values=ours).logits, module(step, past_key_values=theirs).logits)


def test_t5(device):
    config = transformers.T5Config(vocab_size=50, d_model=32, d_kv=16, d_ff=64, num_layers=2, num_heads=2)
    calls = [text(b, n) | {"decoder_input_ids": torch.randint(50, (b, m))} for b, n, m in ((2, 7, 4), (3, 40, 30))]
    module = transformers.T5ForConditionalGeneration(config)
    engine, results = run_both(module, calls, device, dynamic_shapes=dict.fromkeys(calls[0], TOKENS))
    for got, right in results:
        assert_same(got.logits, right.logits)
    assert kinds(engine.plan()).count("attention") == 6
