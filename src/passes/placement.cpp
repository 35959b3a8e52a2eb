#include "passes/placement.h"

#include "ops/ops.h"
#include "passes/node_kinds.h"

namespace fusible {
namespace {

// Where the input of a view must lie for its result to lie in `view`.
std::optional<View> invert(const Graph& graph, const Node& node, const View& view) {
  if (node.op.as<ops::Reshape>() != nullptr) return view.reshape(graph.type(node.inputs[0]).shape);
  const auto* transpose = node.op.as<ops::Transpose>();
  if (transpose == nullptr) return std::nullopt;
  return view.transpose(ops::inverse_order(transpose->perm));
}

class Placer {
 public:
  Placer(const Graph& graph, const std::vector<bool>& is_constant, FusedModel& model)
      : graph_(graph), is_constant_(is_constant), model_(model) {}

  Placement run() && {
    for (const NamedValue& output : graph_.outputs) {
      const TensorType& type = graph_.type(output.value);
      const Access access = model_.allocate(Buffer::Role::kOutput, type.dtype, type.shape);
      model_.buffers.back().index = static_cast<int>(placement_.outputs.size());
      placement_.outputs.push_back(access);
      place(output.value, access);
    }
    for (int i = static_cast<int>(graph_.nodes().size()) - 1; i >= 0; --i) {
      const Node& node = graph_.nodes()[i];
      if (node.op.as<ops::MatMul>() != nullptr) place_operand(node.inputs[0]);
      if (node.op.as<ops::Windows>() != nullptr) place_channels_last(node.inputs[0]);
      if (node.op.as<ops::Concat>() == nullptr) continue;
      place_in_new_buffer({i}, /*aligned_rows=*/false);
      const std::vector<Access> parts = split_concat(graph_, node, placement_.places.at({i}));
      for (std::size_t part = 0; part < parts.size(); ++part) place(node.inputs[part], parts[part]);
    }
    return std::move(placement_);
  }

 private:
  // Where a product takes some rows of a layout, such as one stream's tokens of a joint attention, the whole is placed.
  // The sliced axis is outermost, so that the rows of each slice are evenly spaced.
  void place_operand(Value operand) {
    const Node& node = graph_.producer(operand);
    const auto* slice = node.op.as<ops::Slice>();
    if (slice == nullptr || slice->axis == node.types[0].rank() - 1 ||
        !is_invertible(graph_.producer(node.inputs[0]).op)) {
      place_in_new_buffer(operand, /*aligned_rows=*/true);
      return;
    }
    const auto& [dtype, shape] = graph_.type(node.inputs[0]);
    std::vector<int64_t> order = first_integers(std::ssize(shape));
    std::rotate(order.begin(), order.begin() + slice->axis, order.begin() + slice->axis + 1);
    const Dims stored = View::dense(shape).transpose(order).shape();
    const Access buffer =
        model_.allocate(role_of_result(is_constant_[operand.node]), dtype, stored, aligned_pitch(shape.back(), dtype));
    if (!place(node.inputs[0], buffer.through(buffer.view.transpose(ops::inverse_order(order))))) {
      model_.buffers.pop_back();
    }
  }

  void place_in_new_buffer(Value value, bool aligned_rows) {
    const auto& [dtype, shape] = graph_.type(value);
    const auto pitch = aligned_rows ? std::optional(aligned_pitch(shape.back(), dtype)) : std::nullopt;
    if (!place(value, model_.allocate(role_of_result(is_constant_[value.node]), dtype, shape, pitch))) {
      model_.buffers.pop_back();
    }
  }

  void place_channels_last(Value image) {
    place_in_new_buffer(image, /*aligned_rows=*/false);
    if (graph_.producer(image).op.as<ops::Pad>() != nullptr) place_channels_last(graph_.producer(image).inputs[0]);
  }

  // Whether the node that computes `value` can store it in `access`.
  bool place(Value value, Access access) {
    std::map<Value, Access> chain;
    while (true) {
      const Node& node = graph_.producer(value);
      const bool stored_elsewhere = node.op.as<ops::Input>() != nullptr || node.op.as<ops::Constant>() != nullptr ||
                                    placement_.places.contains(value) || is_constant_[value.node] != access.is_constant;
      if (stored_elsewhere) return false;
      if (node.op.as<ops::Concat>() != nullptr && split_concat(graph_, node, access).empty()) return false;
      chain.emplace(value, access);
      if (!is_view(node.op)) break;
      auto view = invert(graph_, node, access.view);
      if (!view) return false;
      access.view = std::move(*view);
      value = node.inputs[0];
    }
    placement_.places.merge(chain);
    return true;
  }

  const Graph& graph_;
  const std::vector<bool>& is_constant_;
  FusedModel& model_;
  Placement placement_;
};

}  // namespace

std::vector<Access> split_concat(const Graph& graph, const Node& concat, const Access& whole) {
  const int64_t axis = concat.op.as<ops::Concat>()->axis;
  std::vector<Access> parts;
  Dim start = 0;
  for (const Value input : concat.inputs) {
    const Dim& size = graph.type(input).shape[axis];
    auto view = whole.view.slice(axis, start, size);
    if (!view) return {};
    parts.push_back(whole.through(std::move(*view)));
    start = start + size;
  }
  return parts;
}

Placement place_values(const Graph& graph, const std::vector<bool>& is_constant, FusedModel& model) {
  return Placer(graph, is_constant, model).run();
}

}  // namespace fusible
