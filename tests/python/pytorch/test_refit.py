import pytest
import torch
from torch import nn

import fusible
from modules import Function, assert_same, on


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head, self.unused = nn.Embedding(9, 16), nn.Linear(16, 9), nn.BatchNorm1d(2)
        self.head.weight = self.words.weight
        self.norm, self.shift = nn.LayerNorm(16), nn.Parameter(torch.zeros(1))
        self.register_buffer("order", torch.arange(16))

    def forward(self, ids):
        return self.head(self.norm(self.words(ids)[:, self.order] + self.shift)) + (self.shift > 0)


@pytest.fixture(scope="module")
def saved(tmp_path_factory, device):
    path = tmp_path_factory.mktemp("refit") / "tied.engine"
    fusible.compile(Tied().eval().to(device), torch.arange(5, device=device), device=device).save(path)
    return path


def test_what_rested_on_old_values_follows_the_new_ones(device):
    module, ids = on(device, (Tied().eval(), torch.arange(5)))
    engine = fusible.compile(module, ids, device=device)
    module.shift += 0.5  # A zero that was dropped.
    module.order.copy_(module.order.flip(0))  # A gather that was a slice.
    module.norm.weight *= 1e6  # A range that was proved.
    engine.refit(module.state_dict())
    right = module(ids)
    module.head.bias += 1e9
    assert_same(engine(ids), right)


def test_a_loaded_engine_takes_some_weights_and_keeps_ties(saved, device, tmp_path):
    engine, (module, ids) = fusible.load(saved, device=device), on(device, (Tied().eval(), torch.arange(5)))
    for name in ("words.weight", "head.weight"):
        module.head.weight.normal_()
        engine.refit({name: module.head.weight, "head.bias": module.head.bias.cpu().numpy()})
        assert_same(engine(ids), module(ids))
    engine.save(tmp_path / "new.engine")
    assert_same(fusible.load(tmp_path / "new.engine", device=device)(ids), module(ids))


def test_weights_that_get_one_tensor_stay_apart(saved, device):
    engine, (module, ids) = fusible.load(saved, device=device), on(device, (Tied().eval(), torch.arange(5)))
    for weights in (dict.fromkeys(["norm.weight", "norm.bias"], torch.randn(16)), {"norm.bias": torch.randn(16)}):
        module.load_state_dict(weights, strict=False)
        engine.refit(weights)
    engine.refit({name: value for name, value in module.state_dict().items() if not name.startswith("norm")})
    assert_same(engine(ids), module(ids))


def test_a_learned_state_of_zeros_and_the_names_of_a_compiled_module(device):
    module = Function(
        lambda x, gru, state: gru(x, state)[0], gru=nn.GRU(3, 4), state=nn.Parameter(torch.zeros(1, 2, 4))
    )
    wrapped, x = torch.compile(module.to(device), backend="eager"), torch.randn(5, 2, 3, device=device)
    engine = fusible.compile(wrapped, x, device=device)
    module.state.normal_()
    engine.refit(wrapped.state_dict())
    assert_same(engine(x), module(x))


def test_a_view_of_a_weight_and_a_complex_buffer_follow_a_refit(device):
    class Turned(nn.Linear):
        def forward(self, x):
            return torch.view_as_real((x @ self.turned + self.bias) * self.turns)

    module, x = on(device, (Turned(4, 3), torch.randn(2, 3)))
    module.turned = module.weight.data[:, 1:].T
    module.register_buffer("turns", torch.randn(3, dtype=torch.complex64, device=device))
    engine = fusible.compile(module, x, device=device)
    for tensor in (module.weight, module.turns):
        tensor.normal_()
    engine.refit(module.state_dict())
    assert_same(engine(x), module(x))


def test_a_context_from_before_refuses_to_run(saved, device):
    engine = fusible.load(saved, device=device)
    context = engine.context()
    engine.refit({"norm.bias": torch.ones(16)})
    with pytest.raises(fusible.Error, match="has been refitted"):
        context.run({"ids": torch.arange(5)})


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"head.weights": torch.zeros(9, 16)}, "no weight 'head.weights'"),
        ({"head.bias": torch.zeros(8)}, r"is float32 \[8\], but must be float32 \[9\]"),
        ({"head.bias": torch.zeros(9).half()}, "is float16"),
        ({"head.weight": torch.zeros(9, 16), "words.weight": torch.ones(9, 16)}, "are tied"),
    ],
)
def test_a_refused_refit_changes_nothing(saved, device, weights, message):
    engine, ids = fusible.load(saved, device=device), torch.arange(5, device=device)
    before = engine(ids)
    with pytest.raises(fusible.Error, match=message):
        engine.refit({"norm.bias": torch.ones(16), **weights})
    assert torch.equal(engine(ids), before)


@pytest.mark.gpu
def test_a_refit_compiles_only_what_rested_on_old_values(tmp_path, monkeypatch):
    def cached():
        return {path for path in tmp_path.rglob("*") if path.is_file()}

    monkeypatch.setenv("FUSIBLE_CACHE_DIR", str(tmp_path))
    module, x = on("cuda", (nn.Sequential(nn.Linear(64, 512), nn.Linear(512, 512)).half(), torch.randn(8, 64).half()))
    engine, before = fusible.compile(module, x), cached()
    module[0].weight.normal_()
    engine.refit(module.state_dict())
    assert cached() == before
    module[1].bias.zero_()
    engine.refit(module.state_dict())
    assert cached() > before
    assert_same(engine(x), module(x))
