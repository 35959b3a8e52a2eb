#include "ops/flow.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "fusible/interrupt.h"
#include "ops/control.h"
#include "ops/sources.h"

namespace fusible {
namespace {

class Cutter {
 public:
  Cutter(const Graph& graph, std::vector<Segment>& segments)
      : graph_(graph), segments_(segments), is_recipe_(find_recipes(graph)), stage_of_(graph.nodes().size(), kLater) {}

  Flow cut() && {
    for (const auto& [name, value] : graph_.inputs) {
      flow_.inputs.push_back(value);
      flow_.input_types.push_back(graph_.type(value));
      stage_of_[value.node] = kGiven;
    }
    for (int number = 0; const Node& node : graph_.nodes()) {
      if (ops::is_control(node.op)) add_control(number);
      ++number;
    }
    for (const NamedValue& output : graph_.outputs) flow_.outputs.push_back(output.value);
    compute(flow_.outputs);
    // Last to first, since a segment gives what the later ones read.
    for (auto stage = std::ssize(flow_.stages) - 1; stage >= 0; --stage) {
      if (!flow_.stages[stage].control) make_segment(static_cast<int>(stage));
    }
    place_requirements();
    find_last_reads();
    return std::move(flow_);
  }

 private:
  static constexpr int kGiven = -1, kLater = -2;

  void add_control(int number) {
    const Node& node = graph_.nodes()[number];
    compute(node.inputs);
    Flow::Stage stage{.control = node.op, .sources = node.sources, .inputs = node.inputs};
    for (const Graph& region : node.regions) stage.regions.push_back(Cutter(region, segments_).cut());
    for (int i = 0; i < std::ssize(node.types); ++i) stage.outputs.push_back({number, i});
    stage_of_[number] = static_cast<int>(flow_.stages.size());
    flow_.stages.push_back(std::move(stage));
  }

  // Adds a segment for those of the values that no earlier stage gives.
  void compute(std::span<const Value> values) {
    const int stage = static_cast<int>(flow_.stages.size());
    std::vector<Value> missing;
    for (const Value value : values) {
      if (stage_of_[value.node] == kLater) missing.push_back(value);
      if (stage_of_[value.node] >= 0) want(value);
    }
    if (missing.empty()) return;
    flow_.stages.emplace_back();
    for (const Value value : missing) stage_of_[value.node] = stage;
    for (const Value value : missing) want(value);
    for (std::vector pending = missing; !pending.empty();) {
      const Node& node = graph_.producer(pending.back());
      pending.pop_back();
      for (const Value input : node.inputs) {
        if (stage_of_[input.node] != kLater || is_recipe_[input.node]) continue;
        stage_of_[input.node] = stage;
        pending.push_back(input);
      }
    }
  }

  void want(Value value) {
    std::vector<Value>& outputs = flow_.stages[stage_of_[value.node]].outputs;
    if (std::ranges::find(outputs, value) == outputs.end()) outputs.push_back(value);
  }

  void make_segment(int number) {
    Flow::Stage& stage = flow_.stages[number];
    Subgraph part(graph_);
    for (int node = 0; node < std::ssize(stage_of_); ++node) {
      if (stage_of_[node] == number) part.copy(node);
    }
    for (const Value output : stage.outputs) {
      const Value found = part.find(output);
      part.graph.outputs.push_back({fmt::format("output {}", part.graph.outputs.size()), found});
    }
    stage.inputs = part.captured;
    for (const Value input : stage.inputs) {
      if (stage_of_[input.node] >= 0) want(input);
    }
    const Symbols symbols = symbols_of(part.graph);
    for (const int symbol : symbols) {
      const Value size = part.graph.add(ops::Input{{DType::kBool, {Dim::symbol(symbol), 0}}});
      part.graph.inputs.push_back({fmt::format("size {}", symbol), size});
    }
    stage.segment = static_cast<int>(segments_.size());
    segments_.push_back({std::move(part.graph), {symbols.begin(), symbols.end()}});
  }

  void place_requirements() {
    const std::vector<int> definitions = find_definitions(graph_);
    for (const Requirement& requirement : graph_.requirements) {
      int stage = kGiven;
      for (const int symbol : symbols_of(Dims{requirement.got, requirement.wanted})) {
        if (definitions.at(symbol) >= 0) stage = std::max(stage, stage_of_[definitions[symbol]]);
      }
      (stage == kGiven ? flow_.requirements : flow_.stages[stage].requirements).push_back(requirement);
    }
  }

  void find_last_reads() {
    std::set<Value> read(flow_.outputs.begin(), flow_.outputs.end());
    for (Flow::Stage& stage : flow_.stages | std::views::reverse) {
      for (const Value input : stage.inputs) {
        if (read.insert(input).second) stage.last_reads.push_back(input);
      }
    }
  }

  const Graph& graph_;
  std::vector<Segment>& segments_;
  const std::vector<bool> is_recipe_;
  std::vector<int> stage_of_;  // By node.
  Flow flow_;
};

using Tensors = std::vector<Tensor>;

struct Runner {
  std::span<const Segment> segments;
  Sizes sizes;
  Machine& machine;

  Tensors run(const Flow& flow, std::span<const Tensor> inputs) {
    require(inputs.size() == flow.inputs.size(), "a subgraph takes {} inputs, but got {}", flow.inputs.size(),
            inputs.size());
    bind(flow.input_types, inputs);
    check(flow.requirements);
    std::map<Value, Tensor> values;
    const auto keep = [&](std::span<const Value> names, std::span<const Tensor> tensors) {
      for (std::size_t i = 0; i < names.size(); ++i) values[names[i]] = tensors[i];
    };
    const auto find = [&](std::span<const Value> names) {
      Tensors tensors;
      for (const Value name : names) tensors.push_back(values.at(name));
      return tensors;
    };
    keep(flow.inputs, inputs);
    for (const Flow::Stage& stage : flow.stages) {
      Tensors operands = find(stage.inputs);
      for (const Value value : stage.last_reads) values.erase(value);
      keep(stage.outputs, run(stage, std::move(operands)));
      check(stage.requirements);
    }
    return find(flow.outputs);
  }

  Tensors run(const Flow::Stage& stage, Tensors inputs) {
    if (!stage.control) {
      for (const int symbol : segments[stage.segment].symbols) inputs.push_back({DType::kBool, {sizes.at(symbol), 0}});
      return machine.run(stage.segment, inputs);
    }
    if (const auto* loop = stage.control->as<ops::Loop>()) return repeat(*loop, stage.regions[0], inputs);
    if (const auto* branch = stage.control->as<ops::Branch>()) {
      const std::size_t split = std::min(stage.regions[0].inputs.size(), inputs.size());
      Tensors results = branch->condition.evaluate(sizes) != 0
                            ? run(stage.regions[0], std::span(inputs).first(split))
                            : run(stage.regions[1], std::span(inputs).subspan(split));
      bind(branch->results, results);
      return results;
    }
    measure(stage, machine.to_host(inputs[0]));
    return {};
  }

  void measure(const Flow::Stage& stage, const Tensor& tensor) {
    const auto& [positive, negative] = *stage.control->as<ops::Measure>();
    for (int64_t i = 0; i < tensor.count(); ++i) {
      const int64_t element =
          std::clamp(std::get<int64_t>(read_element(tensor, i)), -ops::Measure::kLargest, ops::Measure::kLargest);
      if (element < 0 && negative.empty()) {
        fail("at node '{}', a size that depends on data is {}", stage.sources.empty() ? "" : stage.sources[0], element);
      }
      set(positive[i], std::max<int64_t>(element, 0));
      if (!negative.empty()) set(negative[i], std::max<int64_t>(-element, 0));
    }
  }

  Tensors repeat(const ops::Loop& loop, const Flow& body, const Tensors& inputs) {
    Tensors arguments{Tensor{}};
    arguments.insert(arguments.end(), inputs.begin(), inputs.end());
    const std::span<Tensor> carried = std::span(arguments).subspan(1, loop.carried);
    std::vector<Tensors> pieces(loop.results.size() - loop.carried);
    for (int64_t step = 0, count = loop.count.evaluate(sizes); step < count; ++step) {
      check_for_interrupt();
      if (loop.has_condition && to_double(read_element(machine.to_host(carried[0]), 0)) == 0) break;
      arguments[0] = Tensor::allocate(DType::kI64, {});
      write_element(arguments[0], 0, step);
      const Tensors results = run(body, arguments);
      std::copy_n(results.begin(), loop.carried, carried.begin());
      for (std::size_t i = 0; i < pieces.size(); ++i) pieces[i].push_back(results[loop.carried + i]);
    }
    Tensors results(carried.begin(), carried.end());
    for (const Tensors& parts : pieces) results.push_back(join(parts, loop.results[results.size()]));
    bind(loop.results, results);
    return results;
  }

  Tensor join(const Tensors& parts, const TensorType& type) {
    Shape shape = parts.empty() ? evaluate(type.shape, sizes) : parts[0].shape;
    shape[0] = 0;
    for (const Tensor& part : parts) {
      require(std::ranges::equal(part.shape | std::views::drop(1), shape | std::views::drop(1)),
              "the steps of a loop give pieces of different shapes, {} and {}", to_string(parts[0].shape),
              to_string(part.shape));
      shape[0] += part.shape[0];
    }
    return machine.join(parts, type.dtype, shape);
  }

  void set(const Dim& size, int64_t value) {
    if (const auto symbol = size.as_symbol()) sizes.at(*symbol) = value;
  }

  void bind(std::span<const TensorType> types, std::span<const Tensor> tensors) {
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (types[i].shape.size() != tensors[i].shape.size()) continue;
      for (int axis = 0; axis < types[i].rank(); ++axis) set(types[i].shape[axis], tensors[i].shape[axis]);
    }
  }

  void check(std::span<const Requirement> requirements) const {
    in_context("the inputs do not fit the model", [&] {
      for (const Requirement& requirement : requirements) requirement.check(sizes);
    });
  }
};

}  // namespace

CutGraph::CutGraph(const Graph& graph) : flow(Cutter(graph, segments).cut()) {
  interface.symbols = graph.symbols;
  // Even a graph that only passes its inputs on must have a device.
  if (segments.empty()) segments.push_back({});
  for (const auto& [name, value] : graph.inputs)
    interface.inputs.push_back({name, interface.add(ops::Input{graph.type(value)})});
  for (const Requirement& requirement : std::exchange(flow.requirements, {})) interface.requirements.add(requirement);
}

std::vector<Tensor> run_flow(const CutGraph& cut, std::span<const Tensor> inputs, Machine& machine) {
  std::vector<Shape> shapes;
  std::ranges::transform(inputs, std::back_inserter(shapes), &Tensor::shape);
  return Runner{cut.segments, solve_sizes(cut.interface, shapes), machine}.run(cut.flow, inputs);
}

}  // namespace fusible
