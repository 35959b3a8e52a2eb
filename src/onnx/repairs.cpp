#include "onnx/repairs.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace fusible::onnx {

bool is_quantization(const ModelNode& node) {
  static const OpTable kOps = quantization_ops();
  // ONNX Runtime writes the standard pair in its own domain where the opset lacks its types.
  return (node.domain.empty() || node.domain == "trt" || node.domain == "com.microsoft") && kOps.contains(node.op_type);
}

Repairs::Repairs(const Model& model) {
  inspect(model.graph, model.opset);
  if (!is_quantized_) return;
  if (!std::ranges::is_sorted(sort_nodes(model.graph))) add("nodes out of order");
}

void Repairs::inspect(const ModelGraph& graph, int64_t opset) {
  constexpr int64_t kOpsetOfBlocks = 21;
  for (const ModelNode& node : graph.nodes) {
    for (const ModelGraph* subgraph : subgraphs_of(node)) inspect(*subgraph, opset);
    if (!is_quantization(node)) continue;
    is_quantized_ = true;
    const bool is_standard = !node.op_type.starts_with("TRT_");
    if (is_standard == (node.domain == "trt")) add("ops in the wrong domain");
    if (is_standard && opset < kOpsetOfBlocks && node.attributes.contains("block_size"))
      add(fmt::format("blocks at opset {}", opset));
  }
}

void Repairs::unify_floats(Call& call) {
  constexpr auto kOps = std::to_array<std::string_view>(
      {"Add", "Attention", "Concat", "Conv", "Div", "Gemm", "MatMul", "Max", "Min", "Mul", "Sub", "Sum", "Where"});
  const std::string_view op = call.node.op_type;
  if (!is_quantized_ || std::ranges::count(kOps, op) == 0) return;
  std::map<std::size_t, Value> floats;
  std::optional<DType> common;
  // A product runs in the type of its activations. Elsewhere float32 holds every type that may meet.
  const bool is_product = op == "MatMul" || op == "Gemm" || op == "Conv" || op == "Attention";
  for (std::size_t i = 0; i < call.node.inputs.size(); ++i) {
    const auto input = call.optional_input(i);
    if (!input || computed_as(call.builder.dtype(*input)) != DType::kF32 || is_code(call.builder.dtype(*input)))
      continue;
    floats[i] = *input;
    const DType dtype = call.builder.dtype(*input);
    common = !common || dtype == common ? dtype : is_product ? *common : DType::kF32;
  }
  if (!common) return;
  for (const auto& [i, value] : floats) {
    if (call.builder.dtype(value) == *common) continue;
    call.replaced_inputs[i] = call.builder.cast(value, *common);
    add("operands of different float types");
  }
}

void Repairs::report(const std::function<void(std::string_view)>& warn) const {
  if (!faults_.empty())
    warn(fmt::format("the quantized model is not valid ONNX, and is read in spite of: {}", fmt::join(faults_, "; ")));
}

}  // namespace fusible::onnx
