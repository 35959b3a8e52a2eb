"""Writes the nodes of a definition. Their ops are ONNX's, and the native module lowers them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv

from fusible._core import Definition, Error
from fusible._torch.weights import name_of, share

Size: TypeAlias = int | torch.SymInt
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
SYMBOLIC_DTYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}

# By the names of SymPy's and PyTorch's classes.
_INTEGER_OPS = {"Add": "Add", "Mul": "Mul", "Max": "Max", "Min": "Min", "Mod": "Mod", "PythonMod": "Mod"}
_INTEGER_OPS |= {"CleanDiv": "Div", "Abs": "Abs", "Identity": "Identity", "And": "And", "Or": "Or", "Not": "Not"}
_INTEGER_OPS |= {"Equality": "Equal", "StrictLessThan": "Less", "LessThan": "LessOrEqual"}
_INTEGER_OPS |= {"StrictGreaterThan": "Greater", "GreaterThan": "GreaterOrEqual"}
_FLOAT_OPS = {"ToFloat": "Identity", "IntTrueDiv": "Div", "FloatTrueDiv": "Div", "FloatPow": "Pow"}
_FLOAT_OPS |= {"OpaqueUnaryFn_sqrt": "Sqrt", "OpaqueUnaryFn_log": "Log", "CeilToInt": "Ceil", "ceiling": "Ceil"}
_FLOAT_OPS |= {"FloorToInt": "Floor", "floor": "Floor", "RoundToInt": "Round", "TruncToInt": "Identity"}


@dataclass(frozen=True)
class Value:
    name: str
    traced: Any = None
    """Its stand-in in the trace. Only the arguments of a lowering have one, and so a type and a shape."""

    @property
    def dtype(self) -> torch.dtype:
        return self.traced.dtype  # type: ignore[no-any-return]

    @property
    def shape(self) -> list[Size]:
        return list(self.traced.shape)

    @property
    def rank(self) -> int:
        return len(self.traced.shape)


def formula_of(number: Any) -> sympy.Basic:
    """Comparing symbolic sizes themselves would add guards to the trace."""
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


class Writer:
    def __init__(self) -> None:
        self.definition = Definition()
        self.source = ""
        """The name of the nodes that are being written."""
        self.result: Any = None
        """The stand-in for the result of the op that is being lowered."""
        self._count = 0
        self._constants: dict[tuple[str, torch.dtype], Value] = {}
        self._axes: dict[sympy.Basic, tuple[Value, int]] = {}
        self._scalars: dict[sympy.Basic, Value] = {}

    @property
    def first_result(self) -> Any:
        return self.result[0] if isinstance(self.result, Sequence) else self.result

    def _fresh(self) -> Value:
        self._count += 1
        return Value(f"%{self._count}")

    def _name_of(self, operand: Any) -> str:
        if operand is None or isinstance(operand, Value):
            return operand.name if operand else ""
        return (self.sizes(operand) if isinstance(operand, Sequence) else self.cast(operand, torch.int64)).name

    def write(self, op: str, operands: Sequence[Any], results: Sequence[Value], attributes: dict[str, Any]) -> None:
        lists = {key: list(x) if isinstance(x, list | tuple) else [x] for key, x in attributes.items() if x is not None}
        for values in lists.values():
            if any(isinstance(x, SYMBOLIC) for x in values):
                raise Error("one of its options depends on a dynamic size")
            values[:] = [int(x) if isinstance(x, bool) else x for x in values]
        names = [self._name_of(operand) for operand in operands]
        self.definition.add_node(op, self.source, names, [result.name for result in results], lists)

    def several(self, count: int, op: str, /, *operands: Any, **attributes: Any) -> list[Value]:
        results = [self._fresh() for _ in range(count)]
        self.write(op, operands, results, attributes)
        return results

    def __call__(self, op: str, /, *operands: Any, **attributes: Any) -> Value:
        """An operand is a value, None, a size, or a list of sizes."""
        return self.several(1, op, *operands, **attributes)[0]

    def constant(self, value: float | Sequence[float], dtype: torch.dtype) -> Value:
        key = repr(value), dtype
        if key not in self._constants:
            exact = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None, device="cpu")
            self._constants[key] = self._fresh()
            self.definition.add_constant(self._constants[key].name, share(exact.to(dtype)))
        return self._constants[key]

    def cast(self, x: Any, dtype: torch.dtype | None = None) -> Value:
        """A value, a number or a symbolic one, by default in the type of the result."""
        dtype = dtype or self.first_result.dtype
        if isinstance(x, int | float):
            return self.constant(x, dtype)
        value = x if isinstance(x, Value) else self.evaluate(formula_of(x))
        is_there = value.traced is not None and value.dtype == dtype
        return value if is_there else self("CastLike", value, self.constant(0, dtype))

    def reshape(self, x: Value, shape: Sequence[Size] | None = None) -> Value:
        """By default to the shape of the result."""
        sizes = list(self.first_result.shape if shape is None else shape)
        formulas = [formula_of(size) for size in sizes]
        new = [axis for axis, size in enumerate(formulas) if not size.is_number and size not in self._axes]
        if len(new) == 1 and not {0, -1} & set(formulas):
            sizes[new[0]] = -1  # The native formula for this size may be simpler than PyTorch's.
        return self("Reshape", x, sizes, allowzero=1)

    def full(self, shape: Sequence[Size], fill: Any, dtype: torch.dtype | None = None) -> Value:
        return self("Expand", self.cast(fill, dtype), list(shape))

    def sizes(self, sizes: Sequence[Size]) -> Value:
        if all(isinstance(size, int) for size in sizes):
            return self.constant([int(size) for size in sizes], torch.int64)
        return self("Concat", *(self("Reshape", size, [1]) for size in sizes), axis=0)

    def add_input(self, name: str, traced: torch.Tensor, labels: dict[sympy.Basic, str]) -> Value:
        """`labels` has the names of dynamic sizes, and gets one for each that is new."""
        sizes = [formula_of(size) for size in traced.shape]
        shape = [int(n) if n.is_number else labels.setdefault(n, f"{name}_dim{i}") for i, n in enumerate(sizes)]
        self.definition.add_input(name, name_of(traced.dtype), shape)
        return self.learn(Value(name), traced)

    def learn(self, value: Value, traced: torch.Tensor) -> Value:
        """From now on, the value's dynamic sizes are read from it."""
        for axis, size in enumerate(traced.shape):
            if isinstance(size, torch.SymInt):
                self._axes.setdefault(formula_of(size), (value, axis))
        return Value(value.name, traced)

    def bind(self, number: Any, scalar: Value) -> Any:
        """Makes a symbolic number stand for the element of a tensor."""
        if isinstance(number, SYMBOLIC):
            self._scalars[formula_of(number)] = self.cast(scalar, SYMBOLIC_DTYPES[type(number)])
        return number

    def evaluate(self, formula: sympy.Basic, from_parts: bool = False) -> Value:
        """A formula in dynamic sizes, as a scalar: int64, float64 or bool."""
        if isinstance(formula, sympy.logic.boolalg.BooleanAtom):
            return self.constant(bool(formula), torch.bool)
        if formula.is_Integer:
            return self.constant(int(formula), torch.int64)
        if formula.is_number:
            return self.constant(float(formula), torch.float64)
        if formula in self._scalars:
            return self._scalars[formula]
        if formula in self._axes and not from_parts:
            value, axis = self._axes[formula]
            return self("Gather", self("Shape", value), axis)
        if formula.is_Symbol:
            return self.evaluate(self._solve(formula))
        kind = type(formula).__name__
        terms = [self.evaluate(term) for term in formula.args]
        is_float = kind in _FLOAT_OPS or any(term.is_integer is not True for term in formula.args)
        if is_float and kind not in ("And", "Or", "Not"):
            terms = [self.cast(term, torch.float64) for term in terms]
        if kind == "Unequality":
            return self("Not", self("Equal", *terms))
        if kind in ("FloorDiv", "Mod", "PythonMod") and formula.args[1].is_Integer and not is_float:
            # This has the shortest native formula, which matters where a net halves a size many times.
            floor = self("Floor", self("Div", *(self.cast(term, torch.float64) for term in terms)))
            quotient = self.cast(floor, torch.int64)
            return quotient if kind == "FloorDiv" else self("Sub", terms[0], self("Mul", quotient, terms[1]))
        if kind == "FloorDiv":
            whole = terms[0] if formula.args[0].is_nonnegative else self("Sub", terms[0], self("Mod", *terms))
            return self("Div", whole, terms[1])
        if kind in ("Pow", "PowByNatural") and formula.args[1].is_Integer and formula.args[1] > 0:
            kind, terms = "Mul", terms[:1] * int(formula.args[1])
        op = _INTEGER_OPS.get(kind) or _FLOAT_OPS.get(kind)
        if op is None:
            raise Error(f"the size {formula} is not supported")
        result = functools.reduce(functools.partial(self, op), terms) if len(terms) > 1 else self(op, *terms)
        return self.cast(result, torch.int64) if is_float and formula.is_integer else result

    def _solve(self, symbol: sympy.Basic) -> sympy.Basic:
        """For a symbol that no axis has alone, as when an input's size is declared as 2 * n."""
        for size, (value, axis) in list(self._axes.items()):
            step = size.coeff(symbol)
            if size.free_symbols == {symbol} and step.is_Integer and (size - step * symbol).is_Integer:
                whole = sympy.Dummy(integer=True, nonnegative=True)
                self._axes[whole] = value, axis
                return FloorDiv(whole - (size - step * symbol), step)
        raise Error(f"the size {symbol} depends on data")
