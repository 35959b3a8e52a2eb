import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils import rnn

import fusible
from modules import Function, assert_same, kinds, on

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

KINDS = {
    "lstm": lambda **options: nn.LSTM(5, 8, **options),
    "gru": lambda **options: nn.GRU(5, 8, **options),
    "tanh": lambda **options: nn.RNN(5, 8, **options),
    "relu": lambda **options: nn.RNN(5, 8, nonlinearity="relu", bias=False, **options),
    "projected": lambda **options: nn.LSTM(5, 8, proj_size=3, **options),
}


def states_for(module, *batch):
    count = module.num_layers * (1 + module.bidirectional)
    state = torch.randn(count, *batch, module.proj_size or module.hidden_size)
    return (state, torch.randn(count, *batch, module.hidden_size)) if isinstance(module, nn.LSTM) else state


@pytest.mark.parametrize("kind", KINDS)
def test_a_stack_has_one_loop_a_layer_at_any_batch_and_length(check, kind):
    module = KINDS[kind](num_layers=2, bidirectional=True, batch_first=True)
    calls = [(torch.randn(batch, steps, 5),) for batch, steps in ((3, 7), (1, 1), (6, 20))]
    engine = check(module, *calls, dynamic_shapes={"input": {0: Dim("batch"), 1: Dim("steps")}})
    assert kinds(engine.plan()).count("rnn") == 2


@pytest.mark.parametrize("kind", ["lstm", "gru", "projected"])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_initial_states(check, kind, batch):
    module = KINDS[kind](num_layers=2, bidirectional=bool(batch))
    check(module, (torch.randn(6, *batch, 5), states_for(module, *batch)))


@pytest.mark.parametrize("kind", ["gru", "projected"])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_packed_sequence_in_and_out(device, kind, is_sorted):
    def draw(lengths):
        lengths = sorted(lengths, reverse=True) if is_sorted else lengths
        packed = rnn.pack_sequence([torch.randn(n, 5) for n in lengths], enforce_sorted=is_sorted)
        return packed.to(device), on(device, states_for(module, len(lengths)))

    module = KINDS[kind](bidirectional=True).to(device)
    batch = {1: Dim.DYNAMIC}
    dynamic = {"hx": batch if kind == "gru" else (batch, batch)}
    engine = fusible.compile(module, draw([2, 5, 3]), dynamic_shapes=dynamic, device=device)
    for call in (draw([4, 1, 4]), draw([3, 9, 1, 6])):
        assert_same(engine(*call), module(*call))


@pytest.mark.parametrize("total_length", [None, 9])
def test_packing_inside_the_module(check, total_length):
    def forward(x, lengths, lstm):
        lstm.flatten_parameters()
        packed, states = lstm(rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False))
        return rnn.pad_packed_sequence(packed, True, -1.0, total_length)[0], states

    calls = [(torch.randn(3, 7, 5), torch.tensor(lengths)) for lengths in ([3, 7, 5], [2, 1, 4])]
    check(Function(forward, lstm=nn.LSTM(5, 8, bidirectional=True)), *calls)


def test_reading_the_fields_of_a_packed_sequence_is_refused():
    module = Function(lambda x, lengths: rnn.pack_padded_sequence(x, lengths).data.sum(0))
    with pytest.raises(fusible.Error, match="field_of_packed_sequence"):
        fusible.explain(module, (torch.randn(4, 2, 5), torch.tensor([4, 2])), device="cpu")


def test_cells(check):
    def forward(x, lstm, gru):
        return lstm(x, lstm(x)), gru(x, gru(x))

    check(Function(forward, lstm=nn.LSTMCell(5, 8), gru=nn.GRUCell(5, 8)), (torch.randn(3, 5),))


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_an_exported_lstm_stays_whole():
    module, x = nn.LSTM(5, 8, 2), torch.randn(6, 3, 5)
    engine = fusible.compile(torch.export.export(module, (x,)), device="cpu")
    assert_same(engine(x), module(x))
    assert kinds(engine.plan()).count("rnn") == 2


def test_lengths_may_be_a_list(check):
    module = Function(lambda x, n, gru: gru(rnn.pack_padded_sequence(x, n.tolist()))[1], gru=nn.GRU(3, 3))
    check(module, *[(torch.randn(5, 2, 3), torch.tensor(lengths)) for lengths in ([4, 2], [5, 1])])
