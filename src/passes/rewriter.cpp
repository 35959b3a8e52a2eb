#include "passes/rewriter.h"

#include <fmt/format.h>

#include <utility>

#include "passes/node_kinds.h"

namespace fusible {
namespace {

// A rule's result is simpler than its root, so a chain this long is a loop.
constexpr int kLongestRuleChain = 256;
// Comparing weights would read them all; scalars are worth it.
constexpr std::size_t kLargestComparedConstant = 16;

// Equal for nodes that give equal values. Empty for a node that is like no other.
std::string identity_of(const Node& node) {
  if (node.op.as<ops::Input>() != nullptr || !node.regions.empty()) return {};
  TextWriter writer;
  writer.text = node.op.name();
  if (const auto* constant = node.op.as<ops::Constant>()) {
    const Tensor& tensor = constant->value;
    if (tensor.bytes() > kLargestComparedConstant) return {};
    writer.write(TensorType{tensor.dtype, to_dims(tensor.shape)});
    return writer.text.append(tensor.as<char>(), tensor.bytes());
  }
  node.op.write_attributes(writer);
  for (const Value input : node.inputs) writer.text += fmt::format(" %{}.{}", input.node, input.index);
  return writer.text;
}

}  // namespace

std::vector<bool> find_live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes().size());
  for (const NamedValue& input : graph.inputs) live[input.value.node] = true;
  for (const NamedValue& output : graph.outputs) live[output.value.node] = true;
  for (auto i = std::ssize(live) - 1; i >= 0; --i) {
    if (!live[i]) continue;
    for (const Value input : graph.nodes()[i].inputs) live[input.node] = true;
  }
  return live;
}

Graph Rewriter::run(const Graph& graph, std::span<const Rule> rules, RemovalLog& log, bool keeps_roundings,
                    const Replace& replace) {
  const Graph rewritten = Rewriter(graph, rules, log, keeps_roundings).rebuild(replace);
  // The second walk only drops what the rules left unused.
  return Rewriter(rewritten, {}, log, keeps_roundings).rebuild({});
}

Graph Rewriter::rebuild(const Replace& replace) && {
  graph_.symbols = old_.symbols;
  graph_.requirements = old_.requirements;
  const std::vector<bool> live = find_live_nodes(old_);
  for (int i = 0; i < std::ssize(live); ++i) {
    if (!live[i] || first_results_[i].node >= 0) continue;
    sources_ = old_.nodes()[i].sources;
    const std::optional<Value> replacement = replace ? replace(*this, i) : std::nullopt;
    first_results_[i] = replacement ? *replacement : copy(i);
  }
  for (const auto& [name, value] : old_.inputs) graph_.inputs.push_back({name, moved(value)});
  for (const auto& [name, value] : old_.outputs) graph_.outputs.push_back({name, moved(value)});
  return std::move(graph_);
}

Value Rewriter::copy(int old_node) {
  Node node = old_.nodes()[old_node];
  for (Value& input : node.inputs) input = moved(input);
  return add(std::move(node));
}

Value Rewriter::moved(Value old) {
  if (first_results_[old.node].node < 0) first_results_[old.node] = copy(old.node);
  return {first_results_[old.node].node, first_results_[old.node].index + old.index};
}

void Rewriter::absorb(Value value) {
  for (const std::string& source : graph_.producer(value).sources) {
    if (std::ranges::find(sources_, source) == sources_.end()) sources_.push_back(source);
  }
}

Value Rewriter::add(Node node) {
  const std::string identity = identity_of(node);
  if (const auto found = known_.find(identity); found != known_.end()) {
    for (const std::string& source : node.sources) log_.emplace(source, "repeats an earlier computation");
    return found->second;
  }
  const Value root = graph_.add(std::move(node));
  const Node& added = graph_.producer(root);
  is_constant_.push_back(is_constant_node(added, is_constant_));
  const bool is_tap = added.op.as<ops::Slice>() != nullptr && op<ops::Windows>(added.inputs[0]) != nullptr;
  int anchor = !is_constant_.back() && (is_product(added.op) || reduces_rows(added.op) || is_tap) ? root.node : -1;
  if (added.op.as<ops::Map>() != nullptr || is_invertible(added.op)) {
    for (const Value input : added.inputs) anchor = std::max(anchor, latest_anchor(input));
  }
  latest_anchors_.push_back(anchor);
  const Value result = apply_rules(root);
  if (!identity.empty()) known_.emplace(identity, result);
  return result;
}

Value Rewriter::apply_rules(Value root) {
  if (graph_.producer(root).types.size() != 1) return root;
  for (const Rule& rule : rules_) {
    ensure(++depth_ < kLongestRuleChain, "the rewrite rules loop");
    std::vector<std::string> outer_sources = std::exchange(sources_, graph_.producer(root).sources);
    const std::optional<Value> replacement = rule.apply(*this, root);
    sources_ = std::move(outer_sources);
    --depth_;
    if (!replacement) continue;
    ensure(type(*replacement) == type(root), rule.reason);
    for (const std::string& source : graph_.producer(root).sources) log_[source] = rule.reason;
    return *replacement;
  }
  return root;
}

}  // namespace fusible
