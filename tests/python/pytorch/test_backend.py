"""torch.compile(module, backend="fusible"), found through the entry point."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import rnn

import fusible
from modules import Function, assert_same, on

pytestmark = pytest.mark.filterwarnings("error:fusible leaves")


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()


def compiled(module, **options):
    return torch.compile(module, backend="fusible", **options)


def ops_in_pytorch(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        call()
    return {event.name.removeprefix("aten::") for event in profile.events() if event.name.startswith("aten::")}


def make_mlp(device):
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Dropout(0.5), nn.Linear(16, 4)).eval().to(device)


def test_weights_are_read_in_each_call_at_any_batch(device):
    module = make_mlp(device)
    fast = compiled(module)
    for batch in (2, 3, 7, 1):
        module[0].weight.data += 0.1
        x = torch.randn(batch, 8, device=device)
        assert_same(fast(x), module(x))
    assert not ops_in_pytorch(lambda: fast(x)) & {"linear", "addmm", "gelu"}


def test_frozen_weights_are_those_of_the_first_call_of_each_module(device):
    x = torch.randn(2, 8, device=device)
    for module in (make_mlp(device), make_mlp(device)):
        fast, right = compiled(module, options={"freeze": True}), module(x)
        assert_same(fast(x), right)
        module[0].weight.data += 1
        assert_same(fast(x), right)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_modules(device, kind):
    module = kind(5, 8, 2, bidirectional=True).to(device)
    fast = compiled(module)
    for shape in ((4, 2, 5), (6, 3, 5)):
        x = torch.randn(shape, device=device)
        assert_same(fast(x), module(x))
    assert not ops_in_pytorch(lambda: fast(x)) & {"lstm", "gru"}


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_path_of_a_transformer_layer(device, norm_first):
    module = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=norm_first).eval().to(device)
    fast = compiled(module)
    for batch, tokens in ((2, 5), (3, 6)):
        x, padding = on(device, (torch.randn(batch, tokens, 16), torch.arange(tokens) > torch.arange(batch)[:, None]))
        assert_same(fast(x, src_key_padding_mask=padding), module(x, src_key_padding_mask=padding))
    assert "_transformer_encoder_layer_fwd" not in ops_in_pytorch(lambda: fast(x, src_key_padding_mask=padding))


def test_the_fast_path_of_attention(device):
    module = nn.MultiheadAttention(16, 2, batch_first=True).eval().to(device)
    fast = compiled(module)
    for shape in ((2, 5, 16), (3, 6, 16)):
        x = torch.randn(shape, device=device)
        assert_same(fast(x, x, x), module(x, x, x))
    assert not ops_in_pytorch(lambda: fast(x, x, x)) & {"_native_multi_head_attention", "linear"}


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
def test_packed_sequences_still_run(device):
    def function(x, lengths):
        return rnn.pad_packed_sequence(lstm(rnn.pack_padded_sequence(x, lengths))[0])[0].relu()

    lstm, x, lengths = nn.LSTM(5, 8).to(device), torch.randn(6, 2, 5, device=device), torch.tensor([5, 3])
    assert_same(compiled(function)(x, lengths), function(x, lengths))


def test_ops_that_fusible_lacks_run_in_pytorch_with_one_warning(device):
    def function(x, weight):
        y = F.linear(x, weight).sigmoid().flatten(0, 1)
        z = (y.lgamma() * 2 + y).tanh().erfinv() + torch.cummax(y, 0)[0]
        return z.view(x.shape[0], x.shape[1], -1).relu(), y.shape[0]

    fast, weight = compiled(function, dynamic=True), torch.randn(6, 8, device=device) / 8
    with pytest.warns(UserWarning, match="to PyTorch: aten.cummax .*aten.erfinv .*aten.lgamma") as caught:
        for shape in ((2, 3, 8), (4, 5, 8)):
            x = torch.randn(shape, device=device)
            assert_same(fast(x, weight), function(x, weight))
    assert len([warning for warning in caught if "fusible" in str(warning.message)]) == 1
    assert not ops_in_pytorch(lambda: fast(x, weight)) & {"linear", "sigmoid", "tanh", "relu"}


def test_changes_in_place_and_shared_memory_are_kept(device):
    def function(x, total):
        total += x.sum(0)
        y = x * 2
        return x[0], y, y.T

    x, total = on(device, (torch.randn(3, 4), torch.ones(4)))
    row, y, turned = compiled(function)(x, total)
    assert_same((total, y), (x.sum(0) + 1, x * 2))
    assert (row.data_ptr(), turned.data_ptr()) == (x.data_ptr(), y.data_ptr())


def test_numbers_that_change_between_calls(device):
    def function(x, count, factor):
        return x[:count] * factor + count

    fast, x = compiled(function), torch.randn(9, device=device)
    for count, factor in ((2, 0.5), (3, 1.5), (5, 2.5), (3, 0.25)):
        assert_same(fast(x, count, factor), function(x, count, factor))


def test_a_position_that_changes_builds_no_more_engines(device, monkeypatch):
    def function(x, position):
        return x[position : position + 1] * 2 + position

    fast, x = compiled(function), torch.randn(30, device=device)
    for position in range(20):
        assert_same(fast(x, position), function(x, position))
        if position == 2:
            monkeypatch.delattr(fusible._core, "Engine")


def test_sizes_that_only_the_second_trace_assumes(device):
    def function(x):
        y = x * 2
        y[:, 2:5].mul_(2)
        return y, torch.tensor_split(x * 3, 2, 1)

    fast = compiled(function, dynamic=True)
    for shape in ((3, 9), (9, 4), (4, 2), (5, 7)):
        x = torch.randn(shape, device=device)
        assert_same(fast(x), function(x))


def test_views_and_copies_follow_the_strides_of_eager(device):
    def function(x):
        y = x * 2
        return x.contiguous().add_(1), y, y.T.view(-1)

    x = torch.randn(3, 4, device=device).T
    before, got = x.clone(), compiled(function)(x)
    assert_same((x, got), (before, function(x)))
    assert got[1].stride() == x.stride()


def test_a_changed_input_that_shares_memory(device):
    def function(a, b):
        a.add_(1)
        return b * 2

    fast, (x, y) = compiled(function), torch.zeros(2, 4, device=device)
    assert_same(fast(x.clone(), y.clone()), y)
    with pytest.warns(UserWarning, match="shares memory"):
        assert_same(fast(x, x.view(4)), y + 2)
    with pytest.warns(UserWarning, match="returns a view"):
        assert compiled(lambda a: a.add_(1)[1:])(x).data_ptr() == x[1:].data_ptr()


def test_a_changed_input_that_is_returned_is_the_input(device):
    def function(cache, places, x):
        return cache.index_copy_(0, places, x * 2), x + 1

    cache, places, x = on(device, (torch.zeros(4), torch.tensor([2]), torch.ones(1)))
    assert compiled(function)(cache, places, x)[0] is cache
    assert cache.tolist() == [0, 0, 2, 0]


def test_a_buffer_that_changes_is_not_frozen(device):
    def function(x, counter):
        counter.running_mean.add_(x)
        torch._dynamo.graph_break()
        return counter.running_mean * 2

    module, x = Function(function, counter=nn.BatchNorm1d(3)).to(device), torch.ones(3, device=device)
    fast = compiled(module, options={"freeze": True})
    assert_same([fast(x) for _ in range(3)], [x * 2, x * 4, x * 6])


def test_a_recurrent_weight_that_is_replaced(device):
    module, x = nn.GRU(3, 3).to(device), torch.randn(2, 3, device=device)
    module.load_state_dict({name: value * 2 for name, value in module.state_dict().items()}, assign=True)
    assert_same(compiled(module)(x), module(x))


def test_an_assertion_on_values_still_fails():
    def function(x):
        assert (x > 0).all(), "not positive"
        return x.log()

    with pytest.raises(RuntimeError, match="not positive"):
        compiled(function)(-torch.ones(3))


def test_gradients_flow_into_a_changed_input():
    x, weight = torch.ones(3), torch.ones(3, requires_grad=True)
    with torch.enable_grad(), pytest.warns(UserWarning, match="it needs gradients"):
        compiled(lambda x, weight: (x.mul_(weight), None)[1])(x, weight)
    assert x.requires_grad


def test_a_call_that_needs_gradients_runs_in_pytorch(device):
    module, x = make_mlp(device), torch.randn(2, 8, device=device)
    with torch.enable_grad(), pytest.warns(UserWarning, match="it needs gradients"):
        (got,) = torch.autograd.grad(compiled(module)(x).sum(), module[0].weight)
        assert_same(got, torch.autograd.grad(module(x).sum(), module[0].weight)[0])


def test_active_dropout_runs_in_pytorch(device):
    fast, x = compiled(make_mlp(device).train()), torch.randn(2, 8, device=device)
    with pytest.warns(UserWarning, match="its dropout is active"):
        assert not torch.equal(fast(x), fast(x))


def test_an_unknown_option_is_refused():
    with pytest.raises(RuntimeError, match=r"no options \['frozen'\]"):
        compiled(make_mlp("cpu"), options={"frozen": True})(torch.randn(2, 8))
