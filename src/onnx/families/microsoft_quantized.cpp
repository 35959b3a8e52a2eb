// The ops that ONNX Runtime's static quantizer writes. Each is a float op between a dequantize and a quantize.
#include "onnx/call.h"

namespace fusible::onnx {
namespace {

// Inputs come in threes: the codes, their scale and their zero point.
Value operand(const Call& call, std::size_t first, int64_t axis = 0) {
  return call.apply("DequantizeLinear", {call.input(first), call.input(first + 1), call.optional_input(first + 2)},
                    {{"axis", Shape{axis}}})[0];
}

// Without a zero point, the codes have the type of input `like`.
Values quantize(const Call& call, Value result, std::size_t scale, std::size_t like = 0) {
  const DType codes = call.builder.dtype(call.optional_input(scale + 1).value_or(call.input(like)));
  return call.apply("QuantizeLinear", {result, call.input(scale), call.optional_input(scale + 1)},
                    {{"output_dtype", Shape{to_element_type(codes)}}});
}

Lowering binary(std::string_view op) {
  return [=](const Call& call) { return quantize(call, call.apply(op, {operand(call, 0), operand(call, 3)})[0], 6); };
}

Lowering unary(std::string_view op) {
  return [=](const Call& call) {
    Builder& b = call.builder;
    const Value x = operand(call, 0);
    if (!call.flag("channels_last")) return quantize(call, call.apply(op, {x}, call.node.attributes)[0], 3);
    const int64_t last = normalize_axis(-1, b.rank(x));
    const Value y = call.apply(op, {b.move_axis(x, last, normalize_axis(1, b.rank(x)))}, call.node.attributes)[0];
    return quantize(call, b.move_axis(y, 1, last), 3);
  };
}

// It has an opset of its own, before 13 of which a row is all axes from the given one on.
Values softmax(const Call& call) {
  constexpr int64_t kHasOneAxis = 13;
  Builder& b = call.builder;
  const Value x = operand(call, 0);
  const int64_t axis = normalize_axis(call.integer("axis", -1), b.rank(x));
  const Shape axes = call.attribute<int64_t>("opset") < kHasOneAxis ? axes_from(axis, b.rank(x)) : Shape{axis};
  const Value y = b.map_rows({x}, axes, [](auto in) {
    const Expr power = exp(in[0] - row_max(in[0]));
    return power / row_sum(power);
  });
  return quantize(call, y, 3);
}

Values concat(const Call& call) {
  std::vector<std::optional<Value>> parts;
  for (std::size_t first = 2; first < call.node.inputs.size(); first += 3) parts.emplace_back(operand(call, first));
  return quantize(call, call.apply("Concat", parts, call.node.attributes)[0], 0, 2);
}

Values where(const Call& call) {
  return quantize(call, call.apply("Where", {call.input(0), operand(call, 1), operand(call, 4)})[0], 7, 1);
}

// The bias is in the units of the sums. Without a scale for it, the result stays float.
Values gemm(const Call& call) {
  Builder& b = call.builder;
  std::optional<Value> bias = call.optional_input(6);
  if (bias) {
    bias = b.map({*bias, call.input(1), call.input(4)},
                 [&](auto in) { return in[0].cast(DType::kF32) * in[1] * in[2] * call.real("alpha", 1); });
  }
  const Value y = call.apply("Gemm", {operand(call, 0), operand(call, 3, call.flag("transB") ? 0 : 1), bias},
                             call.node.attributes)[0];
  return call.optional_input(7) ? quantize(call, y, 7) : Values{y};
}

}  // namespace

OpTable microsoft_quantized_ops() {
  return {
      {"com.microsoft.QGemm", gemm},
      {"com.microsoft.QLinearAdd", binary("Add")},
      {"com.microsoft.QLinearAveragePool", unary("AveragePool")},
      {"com.microsoft.QLinearConcat", concat},
      {"com.microsoft.QLinearGlobalAveragePool", unary("GlobalAveragePool")},
      {"com.microsoft.QLinearLeakyRelu", unary("LeakyRelu")},
      {"com.microsoft.QLinearMul", binary("Mul")},
      {"com.microsoft.QLinearSigmoid", unary("Sigmoid")},
      {"com.microsoft.QLinearSoftmax", softmax},
      {"com.microsoft.QLinearWhere", where},
  };
}

}  // namespace fusible::onnx
