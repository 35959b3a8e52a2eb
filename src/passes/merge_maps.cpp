// Makes one map of those that share a kernel, so that norms and activations can be seen whole.
#include "ops/ops.h"
#include "passes/canonicalize.h"
#include "passes/groups.h"
#include "passes/lean_constants.h"
#include "passes/node_kinds.h"
#include "passes/simplify.h"
#include "passes/view_chain.h"

namespace fusible {
namespace {

class MapMerger {
 public:
  explicit MapMerger(const Graph& graph)
      : graph_(graph),
        is_constant_(find_constant_nodes(graph)),
        groups_(group_nodes(graph, is_constant_)),
        user_(groups_.size(), kUnused) {
    for (const NamedValue& output : graph.outputs) user_[output.value.node] = kShared;
    for (int root = 0; root < std::ssize(groups_); ++root) {
      for (const int member : groups_[root]) {
        const bool is_anchor = member != root && program_of(graph.nodes()[member].op) == nullptr;
        for (const Value input : graph.nodes()[member].inputs) {
          int& user = user_[input.node];
          user = !is_anchor && (user == kUnused || user == root) ? root : kShared;
        }
      }
    }
  }

  std::optional<Value> replace(Rewriter& rw, int root) {
    const Node& node = graph_.nodes()[root];
    if (groups_[root].empty() || program_of(node.op) == nullptr || node.types.size() != 1) return std::nullopt;
    merged_ = {};
    merged_.program.add_output(inline_group(rw, {{root}}));
    Program program = simplify(merged_.program, {.keeps_roundings = rw.keeps_roundings(),
                                                 .columns = static_columns(graph_.type(node.inputs[0]).shape)});
    if (node.op.as<ops::Reduce>() != nullptr)
      return rw.add(Node{ops::Reduce{std::move(program)}, merged_.inputs, merged_.sources});
    // Equal epilogues must look equal to `merge_products`.
    std::vector<InputKey> keys;
    for (const Value input : merged_.inputs) keys.push_back({rw.is_constant(input) ? 1U : 0U, input.node});
    Program ordered = program;
    const std::vector<int> order = order_program(ordered, keys, 0);
    if (order.empty()) return rw.add(Node{ops::Map{std::move(program)}, merged_.inputs, merged_.sources});
    const std::vector<Value> inputs = in_order<Value>(merged_.inputs, order, 0);
    return ordered.is_identity() ? inputs[0] : rw.add(Node{ops::Map{std::move(ordered)}, inputs, merged_.sources});
  }

 private:
  static constexpr int kUnused = -1;
  static constexpr int kShared = -2;

  // The base of `result` is the group's last node. Its views go onto the group's inputs.
  int inline_group(Rewriter& rw, const ViewChain& result) {
    const int root = result.base.node;
    merged_.size += groups_[root].size();
    std::map<Value, int> computed;
    for (const int member : groups_[root]) {
      const Node& node = graph_.nodes()[member];
      const Program* code = program_of(node.op);
      if (code == nullptr) continue;
      std::vector<int> arguments;
      for (const Value input : node.inputs) {
        if (!computed.contains(input)) computed[input] = read(rw, root, {input, result.views});
        arguments.push_back(computed[input]);
      }
      for (int i = 0; const int value : merged_.program.inline_call(*code, arguments)) computed[{member, i++}] = value;
      merged_.sources.insert(merged_.sources.end(), node.sources.begin(), node.sources.end());
    }
    return computed.at(result.base);
  }

  int read(Rewriter& rw, int group, const ViewChain& input) {
    if (++merged_.size < kMostGroupInputs && (can_inline(input.base, group) || is_cast_of_repeats(input.base, group))) {
      return inline_group(rw, input.unwrapped(graph_, is_invertible));
    }
    if (merged_.size < kMostGroupInputs && is_repeated_adjustment(input.base)) {
      return inline_group(rw, input.unwrapped(graph_, is_view));
    }
    Value value = input.apply(rw, rw.moved(input.base));
    const DType dtype = rw.type(value).dtype;
    if (!is_constant_[group]) value = lean_constant(rw, value, half_);
    // An epilogue gets the float32 sums, whether or not the model asked for them.
    if (rw.op<ops::MatMul>(value) != nullptr && std::ranges::binary_search(groups_[group], input.base.node)) {
      const Node& product = rw.graph().producer(value);
      value = rw.add(Node{ops::MatMul{DType::kF32}, product.inputs, product.sources});
    }
    const auto index = std::ranges::find(merged_.inputs, value) - merged_.inputs.begin();
    if (index == std::ssize(merged_.inputs)) merged_.inputs.push_back(value);
    return merged_.program.cast(merged_.program.input(static_cast<int>(index), rw.type(value).dtype), dtype);
  }

  // Such as an expanded mask that is made float: each reader is better off with the small tensor.
  bool is_cast_of_repeats(Value value, int group) const {
    const int root = ViewChain{value}.unwrapped(graph_, is_invertible).base.node;
    const Node& node = graph_.nodes()[root];
    return is_unary(node, Opcode::kCast) && groups_[root].size() == 1 && is_constant_[root] == is_constant_[group] &&
           graph_.producer(node.inputs[0]).op.as<ops::Expand>() != nullptr;
  }

  // Such as the 1 + scale of a modulation, expanded over the tokens: a launch costs more than doing it for each of
  // them.
  bool is_repeated_adjustment(Value value) const {
    using enum Opcode;
    constexpr std::size_t kLongest = 6;
    const ViewChain chain = ViewChain{value}.unwrapped(graph_, is_view);
    const Node& node = graph_.producer(chain.base);
    const auto* map = node.op.as<ops::Map>();
    const auto is_cheap = [](const Instruction& step) {
      return is_float(step.dtype) &&
             std::ranges::count(std::array{kInput, kConstant, kAdd, kSubtract, kMultiply, kNegate}, step.opcode) > 0;
    };
    return map != nullptr && !is_constant_[chain.base.node] && groups_[chain.base.node].size() == 1 &&
           node.inputs.size() == 1 && map->program.instructions().size() <= kLongest &&
           std::ranges::all_of(map->program.instructions(), is_cheap) &&
           std::ranges::any_of(chain.views, [](const Op& view) { return view.as<ops::Expand>() != nullptr; });
  }

  // Whether `value` is a layout of plain maps, which only this group needs.
  bool can_inline(Value value, int group) const {
    const Node& user = graph_.nodes()[group];
    if (!is_invertible(graph_.producer(value).op) || is_constant_[value.node] != is_constant_[group] ||
        graph_.type(value).shape != graph_.type(user.inputs[0]).shape) {
      return false;
    }
    for (; user_[value.node] == group && is_invertible(graph_.producer(value).op);
         value = graph_.producer(value).inputs[0]) {
      group = value.node;
    }
    return user_[value.node] == group && is_constant_[value.node] == is_constant_[group] &&
           std::ranges::all_of(groups_[value.node], [&](int member) {
             const auto* map = graph_.nodes()[member].op.as<ops::Map>();
             return map != nullptr && !map->program.reduces_rows();
           });
  }

  const Graph& graph_;
  const std::optional<DType> half_ = find_half_type(graph_);
  const std::vector<bool> is_constant_;
  const std::vector<std::vector<int>> groups_;
  // The one group that reads a node's results.
  std::vector<int> user_;
  struct {
    Program program;
    std::vector<Value> inputs;
    std::vector<std::string> sources;
    std::size_t size = 0;  // Its maps and their inputs.
  } merged_;
};

}  // namespace

Graph merge_maps(const Graph& graph, RemovalLog& log, bool keeps_roundings) {
  MapMerger merger(graph);
  return Rewriter::run(graph, layout_rules(), log, keeps_roundings,
                       [&](Rewriter& rw, int node) { return merger.replace(rw, node); });
}

}  // namespace fusible
