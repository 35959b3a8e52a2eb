"""The table's ops against eager PyTorch. Each case is one module, since tracing takes longer than running."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import fusible
from modules import Function, assert_same


def arithmetic(x, y, n):
    positive = x.abs() + 0.5
    return [
        *(f(x) for f in (torch.cos, torch.cosh, torch.erf, torch.exp, torch.expm1, torch.exp2, torch.neg, torch.sign)),
        *(f(x) for f in (torch.sin, torch.sinh, torch.asinh, torch.tanh, torch.sigmoid, torch.square, torch.isnan)),
        *(f(x * 3) for f in (torch.ceil, torch.floor, torch.round, torch.trunc)),
        *(f(positive) for f in (torch.log, torch.log2, torch.log10, torch.log1p, torch.sqrt, torch.rsqrt)),
        *(x + 0.1, x - y, 1 - x, x * y, 0.3 / positive, x / 7, torch.add(x, y, alpha=2), positive**y, x**2, 2**x),
        *(torch.maximum(x, y), torch.minimum(x, y), x.clamp(-0.5, 0.5), x.clamp(min=y), x.clamp_max(0)),
        *(x == y, x != 0, x < 0.5, x <= y, n > 0.5, n >= 2, (x > 0) & ~(y > 0), (x > 0) ^ (n > 0), (x > 0) + (y > 0)),
        *(torch.where(x > 0, x, 0.0), torch.where(n > 0, 1, n), x.masked_fill(y > 0, -torch.inf).isinf()),
        *(n / 2, n // 3, n % -3, n.fmod(3), n.div(3, rounding_mode="trunc"), n * x, n + 0.5, n & 6, n.floor(), n.exp()),
        *(n.to(x.dtype) // 2.0, x.int(), n.bool(), torch.logical_or(n, x), x.double() + y, x.type_as(n)),
    ]


def activations(x, y, n):
    plain = F.relu, F.relu6, F.gelu, F.silu, F.mish, F.selu, F.hardswish, F.hardsigmoid, F.hardtanh, F.leaky_relu
    return [*(f(x * 4) for f in plain), F.gelu(x, approximate="tanh"), F.softplus(x * 9, 2.0), F.dropout(x, 0.5, False)]


def layouts(x, y, n):
    return [
        *(x.view(-1, 6), x.flatten(1), x.unflatten(2, (2, 3)), x[:, None, 1:3, ::2], x[..., -1], x[:, :1].squeeze(1)),
        *(x.permute(2, 0, 1), x.mT, x[0].T, x.transpose(0, -1).reshape(-1), y.expand(2, -1, -1), x.flip(0, 2)),
        *(x.chunk(4, 2), x.split([1, 3], 1), x.unbind(1), torch.cat([x, n.expand_as(x)], 1), torch.stack([y, y], -1)),
        *(x.repeat(2, 1, 2, 1), x.repeat_interleave(2, 1), x.tril(1), x.triu(), x.contiguous().clone()),
        *(F.pad(x, (1, 2, 0, 1), value=3.0), F.pad(x, (2, 1), "reflect"), F.pad(x, (-1, 1), "replicate")),
    ]


def creation(x, y, n):
    like = {"device": x.device}
    return [
        *(torch.zeros_like(x), torch.ones(2, x.shape[0], **like), x.new_full((3,), 2.5), torch.full_like(n, 7)),
        *(torch.arange(x.shape[0], **like), torch.arange(9, 1, -3, **like), torch.arange(0, 1, 0.25, **like)),
        *(torch.hamming_window(7, **like), torch.blackman_window(6, False, **like), torch.hann_window(1, **like)),
        x + torch.tensor([1.0, 2, 3, 4, 5, 6], **like),
    ]


def reductions(x, y, n):
    return [
        *(x.sum(), x.sum((0, 2), keepdim=True), x.mean(-1), x.amax(1), x.min(), (x > 0).sum(1), x.logsumexp(1)),
        *(
            x.argmax(),
            x.argmin(1, keepdim=True),
            tuple(x.max(2)),
            (x > 1).any(1),
            n.all(),
            x.cumsum(1),
            x[0, 0, 0].sum(0),
        ),
        *(x.softmax(1), x.log_softmax(-1), x.softmax(0, torch.float32), x.var(1, correction=0), x.var(correction=1)),
        *(torch.linalg.vector_norm(x, dim=2), torch.linalg.vector_norm(x, 1, 0, True)),
    ]


def indexing(x, y, n):
    rows, columns = n.abs() % 4, n.abs()[:1] % 6
    return [
        *(x[:, rows], x[:, rows, columns], x[rows % 2, :, columns], x.index_select(2, rows[0]), F.embedding(rows, y)),
        *(x.gather(1, rows[None]), x[:, 1:, 5:].diagonal(0, 0, 2) * 2),
    ]


def products(x, y, n):
    return [
        *(x @ y.T, x @ y[0], y[0] @ y[1], torch.bmm(x, x.mT), F.linear(x, y, y[:, 0]), torch.outer(y[0], y[1])),
        *(torch.addmm(y[:, 0], y, y.T, beta=0.5, alpha=0.3), torch.einsum("bij,kj->bki", x, y)),
        *(F.layer_norm(x, [6]), F.layer_norm(x, [4, 6], y, y), F.rms_norm(x, [6], y[0])),
    ]


def attention(x, y, n):
    attend, heads = F.scaled_dot_product_attention, x.unflatten(2, (2, 3)).transpose(1, 2)
    hidden_row = torch.arange(4, device=x.device)[:, None] > 0
    return [
        *(attend(x, x, x), attend(y, y, y, is_causal=True), attend(x, y, y, y[:, :4], scale=0.7)),
        *(attend(heads, heads[:, :1], heads[:, :1], enable_gqa=True), attend(heads[None], heads[None], heads[None])),
        attend(x, x, x, hidden_row.expand(4, 4)),
    ]


def decomposed(x, y, n):
    return [
        *(F.elu(x), F.glu(x), F.normalize(x, dim=1), torch.lerp(x, y, 0.3), torch.addcmul(x, y, y), x.std(1)),
        *(torch.var_mean(x, 2), x.roll(2, 2), x.narrow(1, 1, 2), x.movedim(0, 2), F.prelu(x, y[:, 0]), F.logsigmoid(x)),
    ]


def uncommon(x, y, n):
    corners = torch.tensor([0.0, -0.0, 1, -1, torch.inf, -torch.inf, torch.nan], device=x.device)
    return [
        *(torch.atan2(x, y), torch.atan2(corners[:, None], corners), n.atan2(n.flip(0)), x.round(decimals=1)),
        *(torch.copysign(y[0, :, None], corners), n.copysign(-1)),
        *(x.diagonal(1, 1, 2), y.diagonal(-1), x.unfold(1, 2, 1), x.unfold(-1, 3, 2), x.norm(3, 1), (x * n).norm(0)),
    ]


def selection(x, y, n):
    places, gaps = n.abs()[None], y.masked_fill(n == 0, torch.nan)
    folds = "sum", "prod", "mean", "amax", "amin"
    return [
        *(x.scatter_reduce(2, places, x, fold, include_self=own) for fold in folds for own in (False, True)),
        *(x.masked_scatter(x > 0, x * 2), tuple(x.kthvalue(2)), gaps.median(1)[0], x.fmax(gaps), x.fmin(gaps)),
        *(torch.hypot(x, y * 1e30), n >> 1, n << 2, x.signbit(), x.logcumsumexp(1), torch.cdist(x, y, 1)),
        *(torch.bucketize(x, y[0].sort()[0]), F.bilinear(y, y, y[None, :1].expand(2, 6, 6)), F.rrelu(x)),
        *(F.embedding_bag(n.abs() % 4, y, mode=mode, padding_idx=1) for mode in ("sum", "mean", "max")),
        F.embedding_bag(
            n[0].abs() % 4, y, torch.tensor([0, 2, 2], device=x.device), mode="sum", per_sample_weights=y[0]
        ),
    ]


def masks(x, y, n):
    picked, filled = x * 2, x * 3
    picked[x > 0] = x[x > 0].sqrt()
    filled[:, n[:, 0] > 0] = y[0]
    ordered = (x > 0).maximum(y > 0), (x > 0) > (y > 0), tuple((x > 0).sort(dim=1, stable=True))
    return x[x[:, :, 0] > 0], x[:, n > 9], n.nonzero(), x.masked_select(y > 0), picked, filled, ordered


def complex_numbers(x, y, n):
    pairs, turns = torch.view_as_complex(x.unflatten(2, (3, 2))), torch.polar(y[:, :3].abs(), y[:, 3:])
    spectrum = torch.stft(x.flatten(1), 8, 3, window=torch.hann_window(8, device=x.device), return_complex=True)
    results = [
        *(pairs * turns[None], pairs / turns.conj(), (pairs - 2j + y[:, 1:4]).exp(), torch.complex(x, y).flip(1) / 3),
        *(torch.fft.rfft2(x, norm="ortho"), torch.fft.ifft(pairs, dim=1), torch.cat([turns, y[:, :3]])),
    ]
    return [*map(torch.view_as_real, results), pairs.real, pairs.imag, spectrum.abs(), torch.fft.irfft2(pairs, (4, 5))]


def in_place(x, y, n):
    z = x * 2
    z[:, 1:3] = y[:2]
    z[..., 0].mul_(3)
    z[z > 1] = 0.5
    with torch.autocast(x.device.type, enabled=False):
        return z.relu_(), z.new_empty(4, 6).copy_(y[0])


CASES = [arithmetic, activations, layouts, creation, reductions, indexing, products, attention, decomposed]
CASES += [uncommon, selection, masks, complex_numbers, in_place]


def draw(batch, dtype):
    return torch.randn(batch, 4, 6).to(dtype), torch.randn(4, 6).to(dtype), torch.randint(-5, 6, (4, 6))


@pytest.mark.parametrize("case", CASES)
def test_ops_match_eager_with_a_dynamic_batch(check, case):
    calls = draw(3, torch.float32), draw(5, torch.float32)
    check(Function(case), *calls, dynamic_shapes=({0: Dim.DYNAMIC}, None, None))


@pytest.mark.parametrize("case", [activations, layouts, products])
def test_ops_keep_their_types_in_bfloat16(check, case):
    check(Function(case), draw(2, torch.bfloat16))


def test_a_number_beside_a_half_tensor_is_not_rounded(check):
    x = torch.rand(64).half() * 1e-3
    check(Function(lambda x: (x * 1e6, x / 3e5 * 1.001)), (x,), tolerance=1e-3)


def test_convolutions_pooling_and_norms(check):
    def forward(x, layers):
        pooled = F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2, ceil_mode=True), F.adaptive_avg_pool2d(x, (2, 3))
        resized = F.interpolate(x, scale_factor=2), F.interpolate(x, (5, 11), mode="bilinear")
        return [layer(x) for layer in layers], layers[0](x[0]), pooled, resized, F.adaptive_avg_pool2d(x, 1)

    convolutions = nn.Conv2d(4, 6, 3, 2, 1), nn.Conv2d(4, 4, (2, 3), padding="same", groups=2, bias=False)
    others = nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4)
    module = Function(forward, layers=nn.ModuleList([*convolutions, *others]))
    module(torch.randn(2, 4, 7, 9) + 1)  # Gives the batch norm its statistics.
    calls = (torch.randn(2, 4, 7, 9),), (torch.randn(3, 4, 11, 7),)
    check(module, *calls, dynamic_shapes=({0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC},))


def test_pools_and_batch_statistics_at_any_size(check):
    def forward(x):
        values, places = F.max_pool2d(x, 2, return_indices=True)
        small = x
        for _ in range(4):
            small = F.max_pool2d(small, 3, 2, ceil_mode=True)
        return values, places, small, F.adaptive_max_pool2d(x, (3, 1)), F.batch_norm(x, None, None, training=True)

    calls = [(torch.randn(2, 3, height, 50),) for height in (64, 71, 90)]
    check(Function(forward), *calls, dynamic_shapes=({2: Dim.DYNAMIC},))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_neighbours_are_those_of_pytorch(check, mode):
    module = Function(lambda x, like: F.interpolate(x, like.shape, mode=mode))
    calls = [(torch.randn(1, 2, old), torch.empty(new)) for old, new in ((5, 7), (2, 82), (6, 74), (12, 74), (26, 22))]
    check(module, *calls, dynamic_shapes=({2: Dim.DYNAMIC}, {0: Dim.DYNAMIC}))


def test_interpolation_by_factors(check):
    def forward(x):
        smooth = [{"mode": mode, "antialias": on} for mode in ("bilinear", "bicubic") for on in (False, True)]
        factors = 0.7, 2.3
        kept = [F.interpolate(x, scale_factor=1.05, mode=mode) for mode in ("nearest", "bilinear")]
        sampled = F.grid_sample(x[None], x.view(1, 2, 10, 10, 3), align_corners=False)
        return [F.interpolate(x, scale_factor=f, **how) for f in factors for how in ({}, *smooth)], kept, sampled

    check(Function(forward), (torch.randn(1, 2, 10, 30),))


def test_sorting_and_scattering(check):
    def forward(x, y, n):
        rows = torch.tensor([2, 0], device=x.device)
        put = x.clone()
        put[:, rows, rows + 1] = y[0, :2]
        put[:, :, ::2] += 1
        spread = x.scatter(1, rows.view(1, 2, 1), x), x.scatter_add(2, n.abs()[None], x)
        return tuple(x.topk(2)), tuple(x.sort(1)), put, spread, x.prod(1), x.cumprod(2), x.atan()

    check(Function(forward), draw(2, torch.float32))


def test_the_ops_that_attention_is_dispatched_to():
    def forward(q, bias):
        return (
            torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, q, q, 0.0, True, scale=0.3)[0],
            torch.ops.aten._scaled_dot_product_efficient_attention(q, q, q, bias, False, 0.0, False, scale=0.3)[0],
        )

    q, bias, attend = torch.randn(2, 2, 8, 8), torch.randn(2, 2, 8, 8), F.scaled_dot_product_attention
    got = fusible.compile(Function(forward), (q, bias), device="cpu")(q, bias)
    assert_same(got, (attend(q, q, q, is_causal=True, scale=0.3), attend(q, q, q, bias, scale=0.3)))
