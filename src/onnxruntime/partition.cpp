#include "onnxruntime/partition.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "onnx/call.h"

namespace fusible::ort {
namespace {

/// Why, by the node's id.
using LeftOut = std::map<std::size_t, std::string>;

std::optional<std::string> find_refusal(const Ort::ConstGraph& graph, const Part& part) {
  try {
    import_part(graph, part);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

// A node's stage counts the nodes that are left out on a path to it, so no such node lies between two of one stage.
std::vector<Part> cut(const Nodes& sorted, const LeftOut& left_out) {
  std::map<std::size_t, int> stage_after;
  std::map<int, Nodes> stages;
  for (const Ort::ConstNode& node : sorted) {
    int stage = 0;
    for (const Ort::ConstValueInfo& value : values_read_by(node)) {
      const Ort::ConstNode producer = value.GetProducerNode().node;
      if (producer != nullptr) stage = std::max(stage, stage_after.at(producer.GetId()));
    }
    const bool is_ours = !left_out.contains(node.GetId());
    if (is_ours) stages[stage].push_back(node);
    stage_after[node.GetId()] = is_ours ? stage : stage + 1;
  }
  std::vector<Part> parts;
  for (auto& [stage, nodes] : stages) parts.push_back(make_part(std::move(nodes)));
  return parts;
}

// fusible would refuse a -1 or a 0 in such a shape, and only in a call, when no other provider can take over.
void leave_out_reshapes_by_data(const Part& part, LeftOut& left_out) {
  std::set<std::string> data;
  for (const Ort::ConstValueInfo& input : part.inputs) data.insert(input.GetName());
  const auto is_data = [&](const Ort::ConstValueInfo& value) { return data.contains(value.GetName()); };
  for (const Ort::ConstNode& node : part.nodes) {
    const std::string op = node.GetOperatorType();
    const Values inputs = values_read_by(node);
    if (op == "Reshape" && is_data(inputs.back())) left_out[node.GetId()] = "the shape of a Reshape depends on data";
    if (op == "Shape" || op == "Size" || std::ranges::none_of(inputs, is_data)) continue;
    for (const Ort::ConstValueInfo& output : node.GetOutputs()) {
      if (output != nullptr) data.insert(output.GetName());
    }
  }
}

// Leaves out those nodes of a refused part that are refused alone, or else all of them.
void leave_out(const Ort::ConstGraph& graph, const Part& part, const std::string& cause, LeftOut& left_out) {
  const std::size_t before = left_out.size();
  for (const Ort::ConstNode& node : part.nodes) {
    if (const auto refusal = find_refusal(graph, make_part({node}))) left_out[node.GetId()] = *refusal;
  }
  if (left_out.size() > before) return;
  for (const Ort::ConstNode& node : part.nodes) left_out[node.GetId()] = cause;
}

}  // namespace

std::vector<Part> partition(const Ort::ConstGraph& graph, const std::function<void(std::string_view)>& warn) {
  const Nodes nodes = graph.GetNodes();
  LeftOut left_out;
  for (const Ort::ConstNode& node : nodes) {
    const std::string op = node.GetOperatorType();
    const std::string name = node.GetDomain().empty() ? op : node.GetDomain() + "." + op;
    if (!onnx::supported_ops().contains(op) && !onnx::supported_ops().contains(name)) {
      left_out[node.GetId()] = name + " is not supported";
    }
  }
  while (true) {
    const std::size_t before = left_out.size();
    std::vector<Part> parts = cut(nodes, left_out);
    for (const Part& part : parts) leave_out_reshapes_by_data(part, left_out);
    if (left_out.size() > before) continue;
    for (const Part& part : parts) {
      if (const auto refusal = find_refusal(graph, part)) leave_out(graph, part, *refusal, left_out);
    }
    if (left_out.size() > before) continue;
    constexpr std::size_t kMostCauses = 5;
    std::set<std::string> causes;
    for (const auto& [id, cause] : left_out) {
      if (causes.size() < kMostCauses) causes.insert(cause);
    }
    if (!causes.empty()) {
      warn(fmt::format("{} of {} nodes are left to other providers: {}", left_out.size(), nodes.size(),
                       fmt::join(causes, "; ")));
    }
    return parts;
  }
}

}  // namespace fusible::ort
