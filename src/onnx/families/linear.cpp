// Matrix products.
#include "onnx/call.h"

namespace fusible::onnx {
namespace {

Values matmul(const Call& call) {
  const Values in = call.inputs(2);
  return {call.builder.matmul(in[0], in[1], call.builder.dtype(in[0]))};
}

Expr scaled(Expr x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : (x.cast(DType::kF64) * factor).cast(x.dtype());
}

Values gemm(const Call& call) {
  Builder& b = call.builder;
  const auto operand = [&](std::size_t i, std::string_view transposed) {
    const Value x = call.input(i);
    constexpr int64_t kTakesAnyRows = 29;
    const bool is_rows = i == 0 && call.model.opset >= kTakesAnyRows;
    require(is_rows || b.rank(x) == 2, "input {} must have 2 axes, not {}", i, b.rank(x));
    return call.flag(transposed) && b.rank(x) > 1 ? b.move_axis(x, b.rank(x) - 2, b.rank(x) - 1) : x;
  };
  const Value left = operand(0, "transA");
  const Value right = operand(1, "transB");
  const DType dtype = b.dtype(left);
  const double alpha = call.real("alpha", 1);
  const double beta = call.real("beta", 1);
  const auto bias = beta != 0 ? call.optional_input(2) : std::nullopt;
  if (!bias && alpha == 1) return {b.matmul(left, right, dtype)};

  Values terms{b.matmul(left, right, is_half(dtype) ? DType::kF32 : dtype)};
  if (bias) terms.push_back(b.broadcast_to(*bias, b.shape(terms[0])));
  return {b.map(terms, [&](auto in) {
    const Expr product = scaled(in[0], alpha);
    return (bias ? product + scaled(in[1].widen(), beta) : product).cast(dtype);
  })};
}

// Each row meets only the matrices that it has chosen, so they are read in place of a product.
Values grouped_matmul(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const Value chosen = call.input(2);
  require(b.rank(x) == 2 && b.rank(call.input(1)) == 3 && b.rank(chosen) == 2, "needs inputs of 2, 3 and 2 axes");
  const Value matrices = b.gather(b.move_axis(call.input(1), call.flag("transB") ? 2 : 1, 2), chosen, 0);
  Values terms{b.reduce({matrices, b.unsqueeze(b.unsqueeze(x, 1), 1)}, {3}, false,
                        [](auto in) { return row_sum(in[0].widen() * in[1].widen()); })};
  if (const auto bias = call.optional_input(3)) terms.push_back(b.gather(*bias, chosen, 0));
  return {b.map(terms, [&](auto in) { return (in.size() > 1 ? in[0] + in[1].widen() : in[0]).cast(b.dtype(x)); })};
}

// Gaussian elimination, written out. Each step takes the row with the largest first element, and drops it.
Values determinant(const Call& call) {
  constexpr int64_t kLargest = 256;
  Builder& b = call.builder;
  const auto [dtype, shape] = b.type(call.input(0));
  const int64_t rows = std::ssize(shape) - 2;
  const int64_t columns = rows + 1;
  require(is_float(dtype) && rows >= 0 && shape.back().is_constant() && shape.back().value() <= kLargest,
          "needs float matrices of a static size, up to the limit of {}", kLargest);
  b.require_size(shape[rows], shape.back(), "the number of rows");
  Value rest = b.cast(b.slice(call.input(0), rows, 0, shape.back()), computed_as(dtype));
  Value result = b.splat(1.0, b.dtype(rest), Dims(shape.begin(), shape.begin() + rows));
  result = b.unsqueeze(b.unsqueeze(result, rows), rows);
  for (int64_t size = shape.back().value(); size > 0; --size) {
    const Value magnitudes = b.map({b.slice(rest, columns, 0, 1)}, [](auto in) { return abs(in[0]); });
    const Value best = call.apply("ArgMax", {magnitudes}, {{"axis", Shape{rows}}})[0];
    const Value places = b.positions_along(b.shape(rest), rows);
    const Value chosen = b.reduce({rest, places, best}, {rows}, true,
                                  [](auto in) { return row_sum(select(equal(in[1], in[2]), in[0], 0)); });
    const Value pivot = b.slice(chosen, columns, 0, 1);
    result = b.map({result, pivot, best}, [](auto in) { return in[0] * select(in[2] > 0, -in[1], in[1]); });
    const Value swapped = b.map({rest, b.slice(rest, rows, 0, 1), places, best},
                                [](auto in) { return select(equal(in[2], in[3]), in[1], in[0]); });
    rest = b.map({swapped, b.slice(swapped, columns, 0, 1), chosen, pivot},
                 [](auto in) { return in[0] - select(equal(in[3], 0), 0, in[1] / in[3]) * in[2]; });
    rest = b.slice(b.slice(rest, rows, 1, size - 1), columns, 1, size - 1);
  }
  return {b.cast(b.squeeze(b.squeeze(result, rows), rows), dtype)};
}

}  // namespace

OpTable linear_ops() {
  return {{"Det", determinant}, {"Gemm", gemm}, {"GroupedMatMul", grouped_matmul}, {"MatMul", matmul}};
}

}  // namespace fusible::onnx
