// Ops that choose among values, or run a subgraph.
#include <algorithm>
#include <ranges>

#include "onnx/call.h"

namespace fusible::onnx {
namespace {

Values branch(const Call& call) {
  const Value condition = call.builder.cast(call.builder.reshape(call.input(0), {}), DType::kBool);
  return call.branches.choose(call.builder.measure(condition, /*is_signed=*/false)[0], [&](bool holds) {
    return call.inline_graph(call.attribute<ModelGraph>(holds ? "then_branch" : "else_branch"), {});
  });
}

Values run_body(const Call& call, const ModelGraph& body, const Values& arguments) {
  return call.branches.import(Branches::Extent::kLoopBody, [&] { return call.inline_graph(body, arguments); });
}

// Takes the carried values, and then those that are stacked.
LoopStep split_results(Builder& b, std::span<const Value> results, std::size_t carried) {
  require(results.size() >= carried, "the body has too few outputs");
  LoopStep step{.carried = {results.begin(), results.begin() + static_cast<int64_t>(carried)}};
  for (const Value piece : results.subspan(carried)) step.pieces.push_back(b.unsqueeze(piece, 0));
  return step;
}

// The one node that reads a value, if it is of this type.
const ModelNode* only_reader(const ModelGraph& graph, std::string_view name, std::string_view op_type) {
  const auto reads = [&](const ModelNode& node) { return std::ranges::count(names_read_by(node), name) > 0; };
  const auto found = std::ranges::find_if(graph.nodes, reads);
  const bool is_alone = std::ranges::count_if(graph.nodes, reads) == 1 && std::ranges::count(graph.outputs, name) == 0;
  return is_alone && found->op_type == op_type ? &*found : nullptr;
}

// A carried sequence that starts empty, gets one more element in each step, and is then concatenated.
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
        insert->outputs != Names{body.outputs[i - 1]} || call.scope.find_sequence(call.node.inputs[i]).length != 0) {
      fail("can only carry a sequence that starts empty, is appended to, and is then concatenated");
    }
    collections.push_back({i - 2, call.with_node(*concat)});
    body.outputs.push_back(insert->inputs[1]);
    body.outputs.erase(body.outputs.begin() + static_cast<int64_t>(i) - 1);
    body.inputs.erase(body.inputs.begin() + static_cast<int64_t>(i));
    body.nodes.erase(body.nodes.begin() + (insert - body.nodes.data()));
  }
  return collections;
}

Values loop(const Call& call) {
  Builder& b = call.builder;
  ModelGraph body = call.attribute<ModelGraph>("body");
  std::vector<Collection> collections = take_collections(call, body);
  // ONNX Runtime asks the body's condition even where the node has none.
  const Value truth = b.scalar(1.0, DType::kBool);
  LoopSpec spec{.condition = call.optional_input(1).value_or(truth)};
  if (call.optional_input(0)) spec.count = call.known_number(0, "M");
  for (std::size_t i = 2; i < call.node.inputs.size(); ++i) {
    if (!call.scope.is_sequence(call.node.inputs[i])) spec.initial.push_back(call.input(i));
  }
  spec.body = [&](Value number, std::span<const Value> carried) {
    Values arguments{number, truth};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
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
  Values results = add_loop(b, spec);
  for (const Collection& collection : collections | std::views::reverse) {
    call.scope.define(call.node.outputs[collection.place],
                      Sequence{.joined = b.move_axis(results.back(), 0, collection.axis)});
    results.pop_back();
    results.insert(results.begin() + static_cast<int64_t>(collection.place), kDefinedInScope);
  }
  return results;
}

Values scan_over(const Call& call, const Values& inputs, std::string_view directions) {
  Builder& b = call.builder;
  const int64_t states = std::ssize(inputs) - call.attribute<int64_t>("num_scan_inputs");
  require(0 <= states && states < std::ssize(inputs), "num_scan_inputs must be from 1 to {}", inputs.size());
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
    Values arguments(carried.begin(), carried.end());
    for (const Value x : scanned) arguments.push_back(b.gather(x, step, 0));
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
Values has_element(const Call& call) { return {call.builder.scalar(call.optional_input(0) ? 1.0 : 0.0, DType::kBool)}; }

}  // namespace

OpTable control_ops() {
  const Lowering identity = [](const Call& call) { return call.inputs(1); };
  return {{"Dropout", dropout}, {"Identity", identity},           {"If", branch},
          {"Loop", loop},       {"OptionalGetElement", identity}, {"OptionalHasElement", has_element},
          {"Scan", scan}};
}

}  // namespace fusible::onnx
