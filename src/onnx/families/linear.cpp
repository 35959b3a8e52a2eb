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

}  // namespace

OpTable linear_ops() { return {{"Gemm", gemm}, {"GroupedMatMul", grouped_matmul}, {"MatMul", matmul}}; }

}  // namespace fusible::onnx
