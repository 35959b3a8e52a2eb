// The fused ops that ONNX Runtime's optimisers write. They are spelled out, and then fused by meaning.
#include <algorithm>

#include "onnx/call.h"
#include "ops/norms.h"

namespace fusible::onnx {
namespace {

using Optionals = std::vector<std::optional<Value>>;

// Of those that are there, in the first one's type.
Value sum_of(Builder& b, const Optionals& terms) {
  Value total = terms[0].value();
  for (const auto& term : std::span(terms).subspan(1)) {
    if (term) total = b.map({total, *term}, [](auto in) { return in[0] + in[1]; });
  }
  return total;
}

Value with_bias(const Call& call) { return sum_of(call.builder, {call.input(0), call.optional_input(1)}); }

Lowering biased_gelu(std::string_view approximation) {
  return
      [=](const Call& call) { return call.apply("Gelu", {with_bias(call)}, {{"approximate", Names{approximation}}}); };
}

Values quick_gelu(const Call& call) {
  return call.apply("Swish", {call.input(0)}, {{"alpha", std::vector{call.real("alpha", 1.702F)}}});
}

Values split_gelu(const Call& call) {
  Builder& b = call.builder;
  const Value x = with_bias(call);
  const int64_t last = normalize_axis(-1, b.rank(x));
  const Values halves = b.split(x, last, Dims(2, floor_div(b.shape(x)[last], 2)));
  return call.apply("GeGLU", {halves[1], halves[0]});
}

Values bias_add(const Call& call) { return {sum_of(call.builder, {with_bias(call), call.input(2)})}; }

Value normalize(const Call& call, std::string_view op, const Optionals& inputs) {
  return call.apply(op, inputs, {{"epsilon", std::vector{call.real("epsilon", 1e-12F)}}})[0];
}

// The two outputs between the result and the sum are for training.
Lowering skip_normalization(bool centres) {
  return [=](const Call& call) -> Values {
    const auto wants = [&](std::size_t i) { return i < call.node.outputs.size() && !call.node.outputs[i].empty(); };
    require(!wants(1) && !wants(2), "the outputs 'mean' and 'inv_std_var' are not supported");
    const Value sum = sum_of(call.builder, {call.input(0), call.optional_input(centres ? 4 : 3), call.input(1)});
    const Value y = centres ? normalize(call, "LayerNormalization", {sum, call.input(2), call.optional_input(3)})
                            : normalize(call, "RMSNormalization", {sum, call.input(2)});
    return {y, y, y, sum};
  };
}

Values embed(const Call& call) {
  Builder& b = call.builder;
  const Dims shape = b.shape(call.input(0));
  require(shape.size() == 2, "the ids must have 2 axes, not {}", shape.size());
  const Value positions = call.optional_input(8) ? call.input(8) : b.positions_along(shape, 1);
  Optionals rows{b.gather(call.input(2), call.input(0), 0), b.gather(call.input(3), positions, 0)};
  if (call.optional_input(1)) rows.emplace_back(b.gather(call.input(4), call.input(1), 0));
  const Value sum = sum_of(b, rows);
  const Value lengths =
      call.optional_input(7)
          ? b.reduce({call.input(7)}, {1}, false, [](auto in) { return row_sum(equal(in[0], 1).cast(DType::kI32)); })
          : b.splat(0.0, DType::kI32, {shape[0]});
  return {normalize(call, "LayerNormalization", {sum, call.input(5), call.input(6)}), lengths, sum};
}

Value group_norm(const Call& call, Value x) {
  Builder& b = call.builder;
  const int64_t channels = call.integer("channels_last", 1) != 0 ? normalize_axis(-1, b.rank(x)) : 1;
  require(b.rank(x) >= 2, "needs at least 2 axes");
  const Value normed = add_group_norm(b, b.move_axis(x, channels, 1), call.attribute<int64_t>("groups"), call.input(1),
                                      call.input(2), call.real("epsilon", 1e-5F));
  const Value y = b.move_axis(normed, 1, channels);
  return call.flag("activation") ? call.apply("Swish", {y})[0] : y;
}

Values skip_group_norm(const Call& call) {
  Builder& b = call.builder;
  const Value skip = b.rank(call.input(3)) == 2 ? b.unsqueeze(b.unsqueeze(call.input(3), 1), 1) : call.input(3);
  const Value sum = sum_of(b, {call.input(0), skip, call.optional_input(4)});
  return {group_norm(call, sum), sum};
}

// The parameters are named as in the activation's own op.
Values activate(const Call& call, Value x, std::vector<double> parameters) {
  if (!call.has("activation")) return {x};
  const std::string_view op = call.choice("activation", {"Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Clip",
                                                         "Elu", "Softplus", "Softsign", "ThresholdedRelu"});
  Attributes attributes;
  for (std::size_t i = 0; i < std::min<std::size_t>(parameters.size(), 2); ++i) {
    attributes[(op == "Clip" ? Names{"min", "max"} : Names{"alpha", "beta"})[i]] = std::vector{parameters[i]};
  }
  return call.apply(op, {x}, attributes);
}

Values fused_convolution(const Call& call) {
  const Value y = call.apply("Conv", {call.input(0), call.input(1), call.optional_input(2)}, call.node.attributes)[0];
  const auto parameters = call.list<double>("activation_params");
  return activate(call, sum_of(call.builder, {y, call.optional_input(3)}), {parameters.begin(), parameters.end()});
}

Values channels_last_convolution(const Call& call) {
  Builder& b = call.builder;
  const auto turn = [&](Value x) {
    return b.move_axis(x, normalize_axis(-1, b.rank(x)), normalize_axis(1, b.rank(x)));
  };
  const Value y =
      call.apply("Conv", {turn(call.input(0)), turn(call.input(1)), call.optional_input(2)}, call.node.attributes)[0];
  return {b.move_axis(y, 1, b.rank(y) - 1)};
}

Values fused_gemm(const Call& call) {
  std::vector<double> parameters;
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    if (call.has(name)) parameters.push_back(call.attribute<double>(name));
  }
  return activate(call,
                  call.apply("Gemm", {call.input(0), call.input(1), call.optional_input(2)}, call.node.attributes)[0],
                  parameters);
}

Values fused_matmul(const Call& call) {
  Builder& b = call.builder;
  const auto operand = [&](std::size_t i, std::string_view turns, std::string_view turns_batch) {
    Value x = call.input(i);
    const int last = b.rank(x) - 1;
    if (last >= 1 && call.flag(turns_batch)) x = b.move_axis(x, 0, last - 1);
    return last >= 1 && call.flag(turns) ? b.move_axis(x, last, last - 1) : x;
  };
  const Value y =
      b.matmul(operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB"), b.dtype(call.input(0)));
  return {b.map({y}, [&](auto in) { return (in[0].widen() * call.real("alpha", 1)).cast(in[0].dtype()); })};
}

// ONNX has since taken it over, with the same attributes.
Lowering adopted(std::string_view op) {
  return [=](const Call& call) { return supported_ops().at(op)(call); };
}

}  // namespace

OpTable microsoft_ops() {
  return {
      {"com.microsoft.BiasAdd", bias_add},
      {"com.microsoft.BiasGelu", biased_gelu("none")},
      {"com.microsoft.BiasSplitGelu", split_gelu},
      {"com.microsoft.EmbedLayerNormalization", embed},
      {"com.microsoft.FastGelu", biased_gelu("tanh")},
      {"com.microsoft.FusedConv", fused_convolution},
      {"com.microsoft.FusedGemm", fused_gemm},
      {"com.microsoft.FusedMatMul", fused_matmul},
      {"com.microsoft.GatherND", adopted("GatherND")},
      {"com.microsoft.Gelu", biased_gelu("none")},
      {"com.microsoft.GridSample", adopted("GridSample")},
      {"com.microsoft.GroupNorm", [](const Call& call) { return Values{group_norm(call, call.input(0))}; }},
      {"com.microsoft.NhwcConv", channels_last_convolution},
      {"com.microsoft.QuickGelu", quick_gelu},
      {"com.microsoft.SkipGroupNorm", skip_group_norm},
      {"com.microsoft.SkipLayerNormalization", skip_normalization(/*centres=*/true)},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_normalization(/*centres=*/false)},
      {"com.microsoft.Trilu", adopted("Trilu")},
  };
}

}  // namespace fusible::onnx
