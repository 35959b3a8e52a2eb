#include "ir/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace fusible {
namespace {

// Later results of node 3 are %3.1, %3.2, ...
std::string label(Value value) {
  return value.index == 0 ? fmt::format("%{}", value.node) : fmt::format("%{}.{}", value.node, value.index);
}

void print_named(TextWriter& writer, std::string_view title, std::span<const NamedValue> values) {
  writer.text.append(title).append("(");
  for (const NamedValue& named : values) {
    if (&named != values.data()) writer.text += ", ";
    writer.write(named.name);
    writer.text += " " + label(named.value);
  }
  writer.text += ")";
}

void print(TextWriter& writer, const Graph& graph, const std::string& indent) {
  const std::string line = "\n  " + indent;
  writer.text += "graph";
  writer("symbols", graph.symbols);
  writer.text += " {";
  for (const Requirement& requirement : graph.requirements) {
    writer.text += line + "require";
    writer("got", requirement.got);
    writer("wanted", requirement.wanted);
    writer("broadcasts", requirement.broadcasts);
    writer("what", requirement.what);
  }
  for (int number = 0; const Node& node : graph.nodes()) {
    std::vector<std::string> inputs;
    std::ranges::transform(node.inputs, std::back_inserter(inputs), label);
    writer.text += fmt::format("{}{} = {}({})", line, label({number++}), node.op.name(), fmt::join(inputs, ", "));
    node.op.write_attributes(writer);
    if (!node.sources.empty()) {
      writer.text += " from ";
      writer.write(node.sources);
    }
    for (const Graph& region : node.regions) {
      writer.text += " with ";
      print(writer, region, indent + "  ");
    }
  }
  print_named(writer, line + "inputs", graph.inputs);
  print_named(writer, " outputs", graph.outputs);
  writer.text += "\n" + indent + "}";
}

class Parser {
 public:
  Parser(TextReader& reader, const OpReader& read_op, int depth) : reader_(reader), read_op_(read_op), depth_(depth) {
    require(depth <= kDeepestRegion, "subgraphs are nested more than the limit of {} deep", kDeepestRegion);
  }

  Graph parse() && {
    reader_.expect("graph");
    if (!reader_.accept("{")) {
      reader_("symbols", graph_.symbols);
      reader_.expect("{");
    }
    while (reader_.accept("require")) {
      Requirement requirement;
      reader_("got", requirement.got);
      reader_("wanted", requirement.wanted);
      reader_("broadcasts", requirement.broadcasts);
      reader_("what", requirement.what);
      graph_.requirements.add(std::move(requirement));
    }
    while (reader_.accept("%")) parse_node();
    graph_.inputs = parse_named("inputs");
    graph_.outputs = parse_named("outputs");
    reader_.expect("}");
    return std::move(graph_);
  }

 private:
  void parse_node() {
    const std::string name(reader_.word());
    reader_.expect("=");
    const std::string_view op_name = reader_.word();
    std::vector<Value> inputs;
    reader_.list("(", ")", [&] { inputs.push_back(parse_value()); });
    Node node{read_op_(op_name, reader_), std::move(inputs)};
    if (reader_.accept("from")) reader_.read(node.sources);
    while (reader_.accept("with")) node.regions.push_back(Parser(reader_, read_op_, depth_ + 1).parse());
    const Value first = in_context("%" + name, [&] { return graph_.add(std::move(node)); });
    for (int i = 0; i < std::ssize(graph_.producer(first).types); ++i) {
      values_[i == 0 ? name : fmt::format("{}.{}", name, i)] = {first.node, i};
    }
  }

  Value parse_value() {
    reader_.expect("%");
    const auto found = values_.find(reader_.word());
    if (found == values_.end()) reader_.refuse("a value that was defined earlier");
    return found->second;
  }

  std::vector<NamedValue> parse_named(std::string_view title) {
    std::vector<NamedValue> values;
    reader_.expect(title);
    reader_.list("(", ")", [&] { values.push_back({reader_.next<std::string>(), parse_value()}); });
    return values;
  }

  TextReader& reader_;
  const OpReader& read_op_;
  int depth_;
  Graph graph_;
  std::map<std::string, Value, std::less<>> values_;
};

}  // namespace

GraphText print_graph(const Graph& graph) {
  TextWriter writer;
  print(writer, graph, "");
  return {std::move(writer.text), std::move(writer.tensors)};
}

Graph parse_graph(const GraphText& text, const OpReader& read_op) {
  TextReader reader(text.text, text.tensors);
  return Parser(reader, read_op, 0).parse();
}

}  // namespace fusible
