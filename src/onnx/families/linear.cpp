// Matrix products, and the affine map that batch normalisation is at inference.
#include "onnx/call.h"

namespace fusible::onnx {
namespace {

Values matmul(const Call& call) {
  const Values in = call.inputs(2);
  return {call.builder.matmul(in[0], in[1], call.builder.dtype(in[0]))};
}

Expr scaled(Expr x, double factor) { return factor == 1 ? x : x * factor; }

Values gemm(const Call& call) {
  Builder& b = call.builder;
  const auto operand = [&](std::size_t i, std::string_view transposed) {
    const Value x = call.input(i);
    require(b.rank(x) == 2, "input {} must have 2 axes, not {}", i, b.rank(x));
    return call.flag(transposed) ? b.transpose(x, {1, 0}) : x;
  };
  const Value left = operand(0, "transA");
  const Value right = operand(1, "transB");
  const DType dtype = b.dtype(left);
  const double alpha = call.real("alpha", 1);
  const double beta = call.real("beta", 1);
  const auto bias = beta != 0 ? call.optional_input(2) : std::nullopt;
  if (!bias && alpha == 1) return {b.matmul(left, right, dtype)};

  Values terms{b.matmul(left, right, DType::kF32)};
  if (bias) terms.push_back(b.broadcast_to(*bias, b.shape(terms[0])));
  return {b.map(terms, [&](auto in) {
    const Expr product = scaled(in[0], alpha);
    return (bias ? product + scaled(in[1].widen(), beta) : product).cast(dtype);
  })};
}

Values batch_normalization(const Call& call) {
  Builder& b = call.builder;
  require(!call.flag("training_mode"), "training mode is not supported; export the model in inference mode");
  const Values in = call.inputs(5);
  const TensorType type = b.type(in[0]);
  require(is_float(type.dtype) && type.rank() >= 2, "cannot normalise {}", type.to_string());
  const DType wide = is_half(type.dtype) ? DType::kF32 : type.dtype;
  // A parameter has the channel axis and, with spatial=0, those after it.
  const Dims own(type.shape.begin() + 1, call.integer("spatial", 1) != 0 ? type.shape.begin() + 2 : type.shape.end());
  const auto parameter = [&](std::size_t i, std::string_view what) {
    Dims shape = b.shape(in[i]);
    b.conform(in[i], own, what);
    shape.resize(type.rank() - 1, 1);
    return b.reshape(b.cast(in[i], wide), shape);
  };
  const double epsilon = call.real("epsilon", 1e-5F);
  const Value factor = b.map({parameter(1, "the scale"), parameter(4, "the variance")},
                             [&](auto x) { return x[0] / sqrt(x[1] + epsilon); });
  return {b.map({in[0], parameter(3, "the mean"), factor, parameter(2, "the bias")},
                [&](auto x) { return ((x[0].widen() - x[1]) * x[2] + x[3]).cast(type.dtype); })};
}

}  // namespace

OpTable linear_ops() { return {{"BatchNormalization", batch_normalization}, {"Gemm", gemm}, {"MatMul", matmul}}; }

}  // namespace fusible::onnx
