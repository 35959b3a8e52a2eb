// Ops that choose among values and compute nothing.
#include "onnx/call.h"

namespace fusible::onnx {
namespace {

bool known_condition(const Call& call, std::size_t i, std::string_view what) {
  const Dim condition = call.known_number(i, what);
  require(condition.is_constant(), "the input '{}' cannot depend on a dynamic size", what);
  return condition != 0;
}

Values branch(const Call& call) {
  const bool condition = known_condition(call, 0, "cond");
  return call.inline_graph(call.attribute<ModelGraph>(condition ? "then_branch" : "else_branch"));
}

Values dropout(const Call& call) {
  constexpr int64_t kBoolMaskSince = 10;
  require(!call.optional_input(2) || !known_condition(call, 2, "training_mode"),
          "training mode is not supported; export the model in inference mode");
  const Value x = call.input(0);
  if (call.node.outputs.size() < 2) return {x};
  const TensorType type = call.builder.type(x);
  return {x, call.builder.splat(1.0, call.model.opset >= kBoolMaskSince ? DType::kBool : type.dtype, type.shape)};
}

}  // namespace

OpTable control_ops() {
  return {{"Dropout", dropout}, {"Identity", [](const Call& call) { return call.inputs(1); }}, {"If", branch}};
}

}  // namespace fusible::onnx
