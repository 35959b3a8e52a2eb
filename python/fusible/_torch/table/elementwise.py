"""Ops that work on each element alone. PyTorch's type promotion becomes casts."""

from functools import partial
from typing import Any

import torch

from fusible._core import Error
from fusible._torch.table.registry import lowers
from fusible._torch.writer import Value, Writer, formula_of

# Those whose operands all take the type of the result.
_PLAIN = {
    "Abs": "abs",
    "Acos": "acos",
    "Acosh": "acosh",
    "Asin": "asin",
    "Asinh": "asinh",
    "Atan": "atan",
    "Atanh": "atanh",
    "BitwiseAnd": "bitwise_and.Tensor bitwise_and.Scalar __and__.Tensor __and__.Scalar logical_and",
    "BitwiseNot": "bitwise_not logical_not",
    "BitwiseOr": "bitwise_or.Tensor bitwise_or.Scalar __or__.Tensor __or__.Scalar logical_or",
    "BitwiseXor": "bitwise_xor.Tensor bitwise_xor.Scalar __xor__.Tensor __xor__.Scalar logical_xor",
    "Cos": "cos",
    "Cosh": "cosh",
    "Erf": "erf",
    "Exp": "exp",
    "HardSwish": "hardswish",
    "Log": "log",
    "Max": "maximum max.other clamp_min clamp_min.Tensor",
    "Min": "minimum min.other clamp_max clamp_max.Tensor",
    "Mish": "mish",
    "Neg": "neg",
    "Reciprocal": "reciprocal",
    "Relu": "relu",
    "Selu": "selu",
    "Sigmoid": "sigmoid",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Tan": "tan",
    "Tanh": "tanh",
}
_COMPARISONS = {"Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge"}
_OPCODES = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide", "Pow": "pow"}


def _plain(op: str, w: Writer, *operands: Any, **attributes: Any) -> Value:
    if w.result.dtype == torch.bool:
        op = {"Max": "Or", "Min": "And", "Abs": "Identity", "Sign": "Identity"}.get(op, op)
    return w(op, *map(w.cast, operands), **attributes)


def _rounding(op: str, w: Writer, x: Value) -> Value:
    return w(op, x) if x.dtype.is_floating_point else x


def _compare(op: str, w: Writer, a: Value, b: Any) -> Value:
    like = b.traced if isinstance(b, Value) else 0 if formula_of(b).is_integer else 0.0
    dtype = a.dtype if isinstance(b, bool) else torch.result_type(a.traced, like)
    dtype = torch.uint8 if dtype == torch.bool and op != "Equal" else dtype
    return w(op, w.cast(a, dtype), w.cast(b, dtype))


def arithmetic(op: str, w: Writer, a: Any, b: Any) -> Value:
    """As in PyTorch, a number beside a 16-bit tensor keeps the precision of float32."""
    dtype = w.result.dtype
    if dtype == torch.bool:
        return _plain({"Add": "Or", "Mul": "And"}[op], w, a, b)

    def needs_float32(x: Any) -> bool:
        return not isinstance(x, Value) and not (isinstance(x, int | float) and torch.tensor(x).to(dtype).item() == x)

    if dtype in (torch.float16, torch.bfloat16) and needs_float32(a) != needs_float32(b):
        operands = (w.cast(x, torch.float32 if needs_float32(x) else dtype) for x in (a, b))
        return w("fusible.MixedArithmetic", *operands, opcode=_OPCODES[op])
    return _plain(op, w, a, b)


def scaled(w: Writer, x: Any, factor: Any) -> Any:
    return x if isinstance(factor, int | float) and factor == 1 else arithmetic("Mul", w, x, factor)


for _op, _names in _PLAIN.items():
    lowers(_names)(partial(_plain, _op))
for _op, _name in _COMPARISONS.items():
    lowers(f"{_name}.Tensor {_name}.Scalar")(partial(_compare, _op))
for _op in ("Ceil", "Floor", "Round"):
    lowers(_op.lower())(partial(_rounding, _op))

lowers("add.Tensor add.Scalar")(lambda w, a, b, alpha=1: arithmetic("Add", w, a, scaled(w, b, alpha)))
lowers("sub.Tensor sub.Scalar")(lambda w, a, b, alpha=1: arithmetic("Sub", w, a, scaled(w, b, alpha)))
lowers("rsub.Tensor rsub.Scalar")(lambda w, a, b, alpha=1: arithmetic("Sub", w, b, scaled(w, a, alpha)))
lowers("mul.Tensor mul.Scalar")(partial(arithmetic, "Mul"))
lowers("div.Tensor div.Scalar true_divide.Tensor")(partial(arithmetic, "Div"))
lowers("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")(partial(arithmetic, "Pow"))
lowers("remainder.Tensor remainder.Scalar")(partial(_plain, "Mod"))
lowers("fmod.Tensor fmod.Scalar")(partial(_plain, "Mod", fmod=1))
lowers("square")(lambda w, x: _plain("Mul", w, x, x))
lowers("rsqrt")(lambda w, x: w("Reciprocal", _plain("Sqrt", w, x)))
lowers("log2")(lambda w, x: arithmetic("Mul", w, _plain("Log", w, x), 1.4426950408889634))
lowers("log10")(lambda w, x: arithmetic("Mul", w, _plain("Log", w, x), 0.4342944819032518))
lowers("exp2")(lambda w, x: _plain("Pow", w, 2, x))
lowers("log1p")(lambda w, x: _plain("Log1p", w, x))
lowers("expm1")(lambda w, x: _plain("Expm1", w, x))
lowers("ne.Tensor ne.Scalar")(lambda w, a, b: w("Not", _compare("Equal", w, a, b)))
lowers("__lshift__.Scalar __lshift__.Tensor bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar")(
    partial(_plain, "BitShift", direction="LEFT")
)
lowers("__rshift__.Scalar __rshift__.Tensor bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar")(
    partial(_plain, "BitShift", direction="RIGHT")
)
lowers("isnan")(lambda w, x: w("IsNaN", x))
lowers("isinf")(lambda w, x: w("IsInf", w.cast(x, torch.promote_types(x.dtype, torch.float32))))
lowers("gelu")(lambda w, x, approximate="none": w("Gelu", x, approximate=approximate))
lowers("silu")(lambda w, x: w("Mul", x, w("Sigmoid", x)))
lowers("leaky_relu")(lambda w, x, negative_slope=0.01: w("LeakyRelu", x, alpha=1.0 * negative_slope))
lowers("hardsigmoid")(lambda w, x: w("HardSigmoid", x, alpha=1 / 6, beta=0.5))


@lowers("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def _where(w: Writer, condition: Value, a: Any, b: Any) -> Value:
    return w("Where", w.cast(condition, torch.bool), w.cast(a), w.cast(b))


@lowers("clamp clamp.Tensor clip clip.Tensor")
def _clamp(w: Writer, x: Value, min: Any = None, max: Any = None) -> Value:
    x = w.cast(x) if min is None else _plain("Max", w, x, min)
    return x if max is None else _plain("Min", w, x, max)


@lowers("trunc")
def _truncate(w: Writer, x: Value) -> Value:
    if not w.result.dtype.is_floating_point:
        return x
    return w("Where", w("Less", x, w.cast(0)), w("Ceil", x), w("Floor", x))


@lowers("div.Tensor_mode div.Scalar_mode")
def _divide_and_round(w: Writer, a: Value, b: Any, rounding_mode: str | None) -> Value:
    if rounding_mode != "floor":
        quotient = arithmetic("Div", w, a, b)
        return _truncate(w, quotient) if rounding_mode else quotient
    # Without the remainder, the quotient is whole but for its rounding.
    quotient = _plain("Div", w, _plain("Sub", w, a, _plain("Mod", w, a, b)), b)
    if not w.result.dtype.is_floating_point:
        return quotient
    return w("Where", w("IsNaN", quotient), _plain("Div", w, a, b), w("Round", quotient))


lowers("floor_divide floor_divide.Scalar")(partial(_divide_and_round, rounding_mode="floor"))


@lowers("rrelu")
def _random_slope(w: Writer, x: Value, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Value:
    if training:
        raise Error("it is in training mode")
    return w("LeakyRelu", x, alpha=(lower + upper) / 2)


lowers("rrelu_with_noise_functional")(lambda w, x, noise, *rest: [_random_slope(w, x, *rest), noise])


@lowers("softplus")
def _softplus(w: Writer, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    steep = scaled(w, x, beta)
    return w("Where", w("Greater", steep, w.cast(threshold)), x, scaled(w, w("Softplus", steep), 1 / beta))


lowers("hardtanh")(lambda w, x, min_val=-1, max_val=1: _clamp(w, x, min_val, max_val))
lowers("relu6")(lambda w, x: _clamp(w, x, 0, 6))
lowers("masked_fill.Scalar masked_fill.Tensor")(lambda w, x, mask, fill: _where(w, mask, fill, x))
