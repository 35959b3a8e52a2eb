// Ops that choose among values, or run a subgraph.
#include <algorithm>
#include <ranges>

#include "ir/symbols.h"
#include "onnx/call.h"
#include "ops/sources.h"

namespace fusible::onnx {
namespace {

bool is_sequence(const Item& item) { return std::holds_alternative<Sequence>(item); }

Value as_stacked(const Item& item) {
  return is_sequence(item) ? std::get<Sequence>(item).stack() : std::get<Value>(item);
}

Values branch(const Call& call) {
  const Value condition = call.builder.cast(call.builder.reshape(call.input(0), {}), DType::kBool);
  const Dim decision = call.builder.measure(condition, /*is_signed=*/false)[0];
  return call.branches.choose(decision, [&](bool holds, bool is_decided) {
    const Items results = call.inline_graph(call.attribute<ModelGraph>(holds ? "then_branch" : "else_branch"), {});
    if (!is_decided && std::ranges::any_of(results, is_sequence)) throw Branches::Unjoinable();
    return call.give(results);
  });
}

// A sequence leaves the body stacked.
Values run_body(const Call& call, const ModelGraph& body, const Items& arguments) {
  return call.branches.import(Branches::Extent::kLoopBody, [&] {
    Values results;
    for (const Item& item : call.inline_graph(body, arguments)) results.push_back(as_stacked(item));
    return results;
  });
}

// Takes the carried values, and then those that are stacked.
LoopStep split_results(Builder& b, std::span<const Value> results, std::size_t carried) {
  require(results.size() >= carried, "the body has too few outputs");
  LoopStep step{.carried = {results.begin(), results.begin() + static_cast<int64_t>(carried)}};
  for (const Value piece : results.subspan(carried)) step.pieces.push_back(b.unsqueeze(piece, 0));
  return step;
}

bool is_read(const ModelGraph& graph, std::string_view name) {
  return std::ranges::any_of(graph.nodes,
                             [&](const ModelNode& node) { return std::ranges::count(names_read_by(node), name) > 0; });
}

// The one node that reads a value, if it is of this type.
const ModelNode* only_reader(const ModelGraph& graph, std::string_view name, std::string_view op_type) {
  const auto reads = [&](const ModelNode& node) { return std::ranges::count(names_read_by(node), name) > 0; };
  const auto found = std::ranges::find_if(graph.nodes, reads);
  const bool is_alone = std::ranges::count_if(graph.nodes, reads) == 1 && std::ranges::count(graph.outputs, name) == 0;
  return is_alone && found->op_type == op_type ? &*found : nullptr;
}

// A carried sequence that gets one more element in each step, and is then concatenated. The elements may differ in
// size.
struct Collection {
  std::size_t place;
  Call joining;
  int64_t axis = 0;
};

// Takes the collections out of the body's carried values, and gives their new elements as its last outputs.
std::vector<Collection> take_collections(const Call& call, ModelGraph& body) {
  std::vector<Collection> collections;
  for (std::size_t i = call.node.inputs.size(); i-- > 2;) {
    if (!call.scope.is_sequence(call.node.inputs[i])) continue;
    const bool is_whole = i < body.inputs.size() && i <= body.outputs.size() && i - 2 < call.node.outputs.size();
    const ModelNode* insert = is_whole ? only_reader(body, body.inputs[i].name, "SequenceInsert") : nullptr;
    const ModelNode* concat =
        is_whole ? only_reader(call.graph, call.node.outputs[i - 2], "ConcatFromSequence") : nullptr;
    if (insert == nullptr || concat == nullptr || insert->inputs.size() != 2 ||
        insert->outputs != Names{body.outputs[i - 1]} || is_read(body, insert->outputs[0])) {
      continue;
    }
    collections.push_back({i - 2, call.with_node(*concat)});
    body.outputs.push_back(insert->inputs[1]);
    body.outputs.erase(body.outputs.begin() + static_cast<int64_t>(i) - 1);
    body.inputs.erase(body.inputs.begin() + static_cast<int64_t>(i));
    body.nodes.erase(body.nodes.begin() + (insert - body.nodes.data()));
  }
  return collections;
}

// An empty sequence has no shape to be stacked in, so a first step is tried to see what it puts there.
void shape_empty_sequences(const Call& call, const ModelGraph& body, Items& carried) {
  Builder& b = call.builder;
  const auto is_empty = [](const Item& item) { return is_sequence(item) && std::get<Sequence>(item).length == 0; };
  if (std::ranges::none_of(carried, is_empty)) return;
  Items arguments{b.add(ops::Input{{DType::kI64}}), b.scalar(1.0, DType::kBool)};
  arguments.insert(arguments.end(), carried.begin(), carried.end());
  const int known_symbols = static_cast<int>(b.graph().symbols.size());
  std::map<std::size_t, TensorType> types;
  const auto try_step = [&] {
    const Items results = call.inline_graph(body, arguments);
    for (std::size_t i = 0; i < carried.size() && i + 1 < results.size(); ++i) {
      if (is_empty(carried[i]) && is_sequence(results[i + 1]) && !is_empty(results[i + 1]))
        types.emplace(i, b.type(std::get<Sequence>(results[i + 1]).stack()));
    }
    return Values{};
  };
  write_body(b, [&](Body&) { call.branches.import(Branches::Extent::kLoopBody, try_step); });
  for (auto& [place, type] : types) {
    type.shape[0] = 0;
    const Symbols symbols = symbols_of(type.shape);
    require(symbols.empty() || *symbols.rbegin() < known_symbols,
            "a sequence whose elements differ in size can only be appended to in each step, and then concatenated");
    carried[place] = unstack(b, b.splat(0.0, type.dtype, type.shape));
  }
}

Values loop(const Call& call) {
  Builder& b = call.builder;
  ModelGraph body = call.attribute<ModelGraph>("body");
  std::vector<Collection> collections = take_collections(call, body);
  // ONNX Runtime asks the body's condition even where the node has none.
  const Value truth = b.scalar(1.0, DType::kBool);
  LoopSpec spec{.condition = call.optional_input(1).value_or(truth)};
  if (call.optional_input(0)) spec.count = call.known_number(0, "M");
  Items initial;
  for (std::size_t i = 2; i < call.node.inputs.size(); ++i) {
    if (std::ranges::count(collections, i - 2, &Collection::place) == 0)
      initial.push_back(call.scope.find_item(call.node.inputs[i]));
  }
  shape_empty_sequences(call, body, initial);
  for (const Item& item : initial) spec.initial.push_back(as_stacked(item));
  const auto as_items = [&](std::span<const Value> values) {
    Items items(values.begin(), values.end());
    for (std::size_t i = 0; i < initial.size(); ++i) {
      if (is_sequence(initial[i])) items[i] = unstack(b, values[i]);
    }
    return items;
  };
  spec.body = [&](Value number, std::span<const Value> carried) {
    Items arguments = as_items(carried);
    arguments.insert(arguments.begin(), {number, truth});
    const Values results = run_body(call, body, arguments);
    require(results.size() > collections.size() && b.dtype(results[0]) == DType::kBool,
            "the body's first output must be a condition");
    LoopStep step =
        split_results(b, std::span(results).subspan(1, results.size() - 1 - collections.size()), carried.size());
    step.goes_on = results[0];
    for (std::size_t i = results.size() - collections.size(); Collection& collection : collections) {
      Value piece = results[i++];
      const bool stacks = collection.joining.flag("new_axis");
      collection.axis = normalize_axis(collection.joining.attribute<int64_t>("axis"), b.rank(piece) + (stacks ? 1 : 0));
      step.pieces.push_back(stacks ? b.unsqueeze(piece, 0) : b.move_axis(piece, collection.axis, 0));
    }
    return step;
  };
  Items results = as_items(add_loop(b, spec));
  for (const auto& [place, joining, axis] : collections | std::views::reverse) {
    Value joined = b.move_axis(std::get<Value>(results.back()), 0, axis);
    if (const Sequence& start = call.scope.find_sequence(call.node.inputs[place + 2]); start.length != 0)
      joined = b.concat({concatenate(b, start, axis, joining.flag("new_axis")), joined}, axis);
    results.pop_back();
    results.insert(results.begin() + static_cast<int64_t>(place), Sequence{.joined = joined});
  }
  return call.give(results);
}

Values scan_over(const Call& call, const Values& inputs, std::string_view directions) {
  Builder& b = call.builder;
  const auto count = call.attribute<int64_t>("num_scan_inputs");
  require(1 <= count && count <= std::ssize(inputs), "num_scan_inputs must be from 1 to {}", inputs.size());
  const int64_t states = std::ssize(inputs) - count;
  const auto entry = [&](std::string_view name, std::size_t i) {
    return i < call.list<int64_t>(name).size() ? call.list<int64_t>(name)[i] : 0;
  };
  const auto turn = [&](Value x, int64_t reverses) { return reverses != 0 ? b.reverse(x, 0) : x; };

  Values scanned;
  for (const Value input : std::span(inputs).subspan(states)) {
    const Value x = b.move_axis(input, normalize_axis(entry("scan_input_axes", scanned.size()), b.rank(input)), 0);
    if (!scanned.empty()) b.require_size(b.shape(x)[0], b.shape(scanned[0])[0], "the length of a scanned input");
    scanned.push_back(turn(x, entry(directions, scanned.size())));
  }
  const auto body = [&](Value step, std::span<const Value> carried) {
    Items arguments(carried.begin(), carried.end());
    for (const Value x : scanned) arguments.emplace_back(b.gather(x, step, 0));
    return split_results(b, run_body(call, call.attribute<ModelGraph>("body"), arguments), states);
  };
  Values results = add_loop(b, {b.shape(scanned[0])[0], {}, {inputs.begin(), inputs.begin() + states}, body});
  for (std::size_t i = 0; Value& result : std::span(results).subspan(states)) {
    const int64_t axis = normalize_axis(entry("scan_output_axes", i), b.rank(result));
    result = b.move_axis(turn(result, entry("scan_output_directions", i++)), 0, axis);
  }
  return results;
}

// At opset 8 every input and output has a batch axis first, which the body does not see.
Values scan(const Call& call) {
  constexpr int64_t kWithoutBatch = 9;
  if (call.model.opset >= kWithoutBatch) return scan_over(call, call.inputs(), "scan_input_directions");
  Builder& b = call.builder;
  require(!call.optional_input(0), "the input 'sequence_lens' is not supported");
  require(b.rank(call.input(1)) > 0, "the inputs need a batch axis");
  const Dim batch = b.shape(call.input(1))[0];
  const auto body = [&](Value entry, std::span<const Value> /*carried*/) {
    Values inputs;
    for (std::size_t i = 1; i < call.node.inputs.size(); ++i) inputs.push_back(b.gather(call.input(i), entry, 0));
    return split_results(b, scan_over(call, inputs, "directions"), 0);
  };
  return add_loop(b, {batch, {}, {}, body});
}

Values dropout(const Call& call) {
  constexpr int64_t kBoolMaskSince = 10;
  const bool trains = call.optional_input(2) && call.static_input(2, "training_mode") != Shape{0};
  require(!trains || (call.optional_input(1) && call.real_input(1, "ratio") == std::vector{0.0}),
          "training mode is not supported; export the model in inference mode");
  const Value x = call.input(0);
  if (call.node.outputs.size() < 2) return {x};
  const TensorType type = call.builder.type(x);
  return {x, call.builder.splat(1.0, call.model.opset >= kBoolMaskSince ? DType::kBool : type.dtype, type.shape)};
}

// Only what the import can see is optional: a tensor is there, and an input that is left out is not.
Values has_element(const Call& call) {
  const bool is_there = !call.node.inputs.empty() && !call.node.inputs[0].empty();
  return {call.builder.scalar(is_there ? 1.0 : 0.0, DType::kBool)};
}

Values identity(const Call& call) {
  const Names& names = call.node.inputs;
  return names.size() == 1 && call.scope.is_sequence(names[0]) ? call.give({call.scope.find_item(names[0])})
                                                               : call.inputs(1);
}

Values optional(const Call& call) {
  require(!call.node.inputs.empty() && !call.node.inputs[0].empty(), "an optional without an element is not supported");
  return identity(call);
}

}  // namespace

OpTable control_ops() {
  return {{"Dropout", dropout},
          {"Identity", identity},
          {"If", branch},
          {"Loop", loop},
          {"Optional", optional},
          {"OptionalGetElement", identity},
          {"OptionalHasElement", has_element},
          {"Scan", scan}};
}

}  // namespace fusible::onnx
