#include "passes/rewriter.h"

#include <fmt/format.h>

#include "ops/sources.h"

namespace fusible {
namespace {

// A rule's result is simpler than its root, so a chain this long is a loop.
constexpr int kLongestRuleChain = 256;
// Comparing weights would read them all; scalars are worth it.
constexpr std::size_t kLargestComparedConstant = 16;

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

Graph Rewriter::run(const Graph& graph, std::span<const Rule> rules, RemovalLog& log) {
  // The second walk only drops what the rules left unused.
  return Rewriter({}, log).rebuild(Rewriter(rules, log).rebuild(graph));
}

Graph Rewriter::rebuild(const Graph& graph) && {
  graph_.symbols = graph.symbols;
  graph_.requirements = graph.requirements;
  const std::vector<bool> live = find_live_nodes(graph);
  std::vector<Value> first_results(live.size());
  const auto moved = [&](Value old) {
    return Value{first_results[old.node].node, first_results[old.node].index + old.index};
  };
  for (std::size_t i = 0; i < live.size(); ++i) {
    if (!live[i]) continue;
    Node node = graph.nodes()[i];
    for (Value& input : node.inputs) input = moved(input);
    sources_ = node.sources;
    first_results[i] = add(std::move(node));
  }
  for (const auto& [name, value] : graph.inputs) graph_.inputs.push_back({name, moved(value)});
  for (const auto& [name, value] : graph.outputs) graph_.outputs.push_back({name, moved(value)});
  return std::move(graph_);
}

Value Rewriter::add(Op op, std::vector<Value> inputs) { return add(Node{std::move(op), std::move(inputs), sources_}); }

Value Rewriter::add(Node node) {
  const std::string identity = identity_of(node);
  if (const auto found = known_.find(identity); found != known_.end()) {
    for (const std::string& source : sources_) log_.emplace(source, "repeats an earlier computation");
    return found->second;
  }
  const Value result = apply_rules(graph_.add(std::move(node)));
  if (!identity.empty()) known_.emplace(identity, result);
  return result;
}

Value Rewriter::apply_rules(Value root) {
  if (graph_.producer(root).types.size() != 1) return root;
  for (const Rule& rule : rules_) {
    ensure(++depth_ < kLongestRuleChain, "the rewrite rules loop");
    const std::optional<Value> replacement = rule.apply(*this, root);
    --depth_;
    if (!replacement) continue;
    ensure(type(*replacement) == type(root), rule.reason);
    for (const std::string& source : sources_) log_[source] = rule.reason;
    return *replacement;
  }
  return root;
}

}  // namespace fusible
