#include "engine/segments.h"

#include <algorithm>

#include "engine/state.h"
#include "ops/control.h"

namespace fusible {
namespace {

bool holds(const auto& requirements, const Sizes& sizes) {
  return std::ranges::all_of(requirements, [&](const Requirement& requirement) { return requirement.holds(sizes); });
}

// A segment's other symbols are 1, whatever they are in the model.
Sizes sizes_of(const Segment& segment, const Sizes& all) {
  Sizes sizes(segment.graph.symbols.size(), 1);
  for (const int symbol : segment.symbols) sizes[symbol] = all[symbol];
  return sizes;
}

SizeRange range_of(const Segment& segment, const SizeRange& whole, const Symbols& given) {
  SizeRange range{sizes_of(segment, whole.least), sizes_of(segment, whole.usual), sizes_of(segment, whole.most)};
  const Requirements& requirements = segment.graph.requirements;
  range.is_known = (whole.is_known || segment.symbols.empty()) && std::ranges::includes(given, segment.symbols) &&
                   holds(requirements, range.least) && holds(requirements, range.usual) &&
                   holds(requirements, range.most);
  return range;
}

class FlowDescriber {
 public:
  using DescribeSegment = std::function<PlanReport(int segment, const Sizes& sizes)>;

  FlowDescriber(const CutGraph& cut, std::span<const Shape> input_shapes, const DescribeSegment& describe_segment)
      : cut_(cut), describe_segment_(describe_segment), sizes_(solve_sizes(cut.interface, input_shapes)) {}

  void add(const Flow& flow, const std::string& note) {
    for (const Flow::Stage& stage : flow.stages) {
      if (!stage.control) {
        add_segment(stage.segment, note);
      } else if (const auto* branch = stage.control->as<ops::Branch>()) {
        add_branch(stage, branch->condition);
      } else if (const auto* loop = stage.control->as<ops::Loop>()) {
        add_control(stage, "loop",
                    loop->has_condition ? "the host starts each step, and first waits for its condition"
                                        : "the host starts each step");
        add(stage.regions[0], fmt::format("in each step of the loop '{}'", name_of(stage)));
      } else {
        add_control(stage, "read sizes", "the host waits for a value that decides a size or a branch");
        for (const Dim& negative : stage.control->as<ops::Measure>()->negative)
          sizes_[negative.as_symbol().value()] = 0;
      }
    }
  }

  PlanReport plan;

 private:
  static std::string name_of(const Flow::Stage& stage) { return stage.sources.empty() ? "" : stage.sources[0]; }

  void add_control(const Flow::Stage& stage, const std::string& name, std::string note) {
    plan.steps.push_back({.name = name,
                          .kind = "control",
                          .signature = "control " + name,
                          .kernel = "host",
                          .sources = stage.sources,
                          .bound = "latency",
                          .notes = {std::move(note)}});
  }

  void add_branch(const Flow::Stage& stage, const Dim& condition) {
    if (std::ranges::includes(given_, symbols_of(Dims{condition})))
      return add(stage.regions[condition.evaluate(sizes_) != 0 ? 0 : 1], "");
    add_control(stage, "branch", "only one of its branches runs");
    for (const bool holds : {true, false}) {
      const Flow& region = stage.regions[holds ? 0 : 1];
      if (fusible::holds(region.requirements, sizes_))
        add(region, fmt::format("only where the condition of '{}' is {}", name_of(stage), holds));
    }
  }

  void add_segment(int number, const std::string& note) {
    constexpr int64_t kLargestGuess = 1 << 16;
    const Segment& segment = cut_.segments[number];
    Sizes sizes = sizes_of(segment, sizes_);
    for (int64_t guess = 2; !holds(segment.graph.requirements, sizes); guess *= 2) {
      if (guess > kLargestGuess) {
        plan.steps.push_back({.name = "steps of unknown sizes",
                              .kind = "control",
                              .signature = "control unknown",
                              .kernel = "host",
                              .bound = "latency",
                              .notes = {"their sizes depend on data, and only a profile can show them"}});
        return;
      }
      for (const int symbol : segment.symbols)
        sizes[symbol] = given_.contains(symbol) || sizes[symbol] == 0 ? sizes[symbol] : guess;
    }
    PlanReport part = describe_segment_(number, sizes);
    for (StepReport& step : part.steps) {
      if (!note.empty()) step.notes.push_back(note);
      if (!std::ranges::includes(given_, segment.symbols))
        step.notes.emplace_back("its sizes depend on data, and these are a guess");
    }
    append_plan(plan, std::move(part));
  }

  const CutGraph& cut_;
  const DescribeSegment& describe_segment_;
  Sizes sizes_;
  const Symbols given_ = symbols_of(cut_.interface);
};

}  // namespace

SegmentedModel::SegmentedModel(const Model& model, const Placing& placing)
    : cut(model.graph), range(solve_range(cut.interface, model.shapes)), output_shapes(std::in_place) {
  const Symbols given = symbols_of(cut.interface);
  for (const Segment& segment : cut.segments) {
    auto state = std::make_shared<Engine::State>();
    state->inputs = describe_values(segment.graph, segment.graph.inputs);
    state->outputs = describe_values(segment.graph, segment.graph.outputs);
    state->compiled = std::make_shared<CompiledModel>(segment.graph, model.precision, range_of(segment, range, given),
                                                      placing, model.cache);
    engines.emplace_back(std::move(state));
  }
  for (const NamedValue& output : model.graph.outputs) {
    const Dims& shape = model.graph.type(output.value).shape;
    if (!std::ranges::includes(given, symbols_of(shape))) output_shapes.reset();
    if (output_shapes) output_shapes->push_back(shape);
  }
}

SegmentRunner::SegmentRunner(std::shared_ptr<const SegmentedModel> model)
    : model_(std::move(model)),
      backend_(backend_of(model_->engines.at(0))),
      contexts_(model_->engines.begin(), model_->engines.end()) {}

std::vector<Tensor> SegmentRunner::run(std::span<const Tensor> inputs, Stream stream, std::vector<SegmentCall>* calls) {
  require(!backend_.is_capturing(stream),
          "a CUDA graph cannot capture a model that has branches, loops or sizes that depend on data");
  stream_ = stream;
  calls_ = calls;
  std::vector<Tensor> outputs = run_flow(model_->cut, inputs, *this);
  // An output that is one of the caller's inputs, or a step's number, is not yet ours or not on the device.
  for (Tensor& output : outputs) {
    const bool is_input = std::ranges::find(inputs, output.data, &Tensor::data) != inputs.end();
    if (is_input || output.device != backend_.device()) output = join({&output, 1}, output.dtype, output.shape);
  }
  return outputs;
}

void SegmentRunner::synchronize(Stream stream) {
  backend_.synchronize(stream);
  while (!unchecked_.empty()) contexts_[unchecked_.extract(unchecked_.begin()).value()].synchronize(stream);
}

std::vector<Tensor> SegmentRunner::run(int segment, std::span<const Tensor> inputs) {
  if (calls_ != nullptr) {
    const Engine& engine = model_->engines[segment];
    const auto known =
        std::ranges::find(*calls_, &engine.state(), [](const SegmentCall& call) { return &call.engine.state(); });
    if (known != calls_->end()) {
      ++known->runs;
    } else {
      calls_->push_back({engine});
      for (std::size_t i = 0; const TensorInfo& info : engine.inputs())
        calls_->back().inputs[info.name] = copy_to_host(backend_, inputs[i++], stream_);
    }
  }
  unchecked_.insert(segment);
  return contexts_[segment].run(inputs, stream_);
}

Tensor SegmentRunner::to_host(const Tensor& tensor) {
  return tensor.device == Device{} ? tensor : copy_to_host(backend_, tensor, stream_);
}

Tensor SegmentRunner::join(std::span<const Tensor> parts, DType dtype, const Shape& shape) {
  Tensor whole = pool_.allocate(backend_, dtype, shape);
  for (std::size_t done = 0; const Tensor& part : parts) {
    backend_.copy(whole.as<char>() + done, part.data, part.bytes(), stream_);
    done += part.bytes();
  }
  return whole;
}

std::vector<SegmentCall> trace_segments(const Engine& engine, const NamedTensors& inputs) {
  if (!engine.state().segmented) return {{engine, inputs}};
  std::vector<SegmentCall> calls;
  SegmentRunner runner(engine.state().segmented);
  const std::vector<Tensor> outputs = runner.run(order_inputs(engine.inputs(), inputs), nullptr, &calls);
  runner.synchronize(nullptr);
  return calls;
}

PlanReport describe_flow(const CutGraph& cut, std::span<const Shape> input_shapes,
                         const std::function<PlanReport(int segment, const Sizes& sizes)>& describe_segment) {
  FlowDescriber describer(cut, input_shapes, describe_segment);
  describer.add(cut.flow, "");
  return std::move(describer.plan);
}

void append_plan(PlanReport& whole, PlanReport part) {
  for (StepReport& step : part.steps) {
    for (int& earlier : step.after) earlier += static_cast<int>(whole.steps.size());
  }
  part.steps.insert(part.steps.begin(), whole.steps.begin(), whole.steps.end());
  for (Removal& removal : whole.removed) {
    const auto same = std::ranges::find(part.removed, removal.reason, &Removal::reason);
    if (same == part.removed.end()) {
      part.removed.push_back(std::move(removal));
    } else {
      same->sources.insert(same->sources.begin(), removal.sources.begin(), removal.sources.end());
    }
  }
  part.parameters += whole.parameters;
  part.flops += whole.flops;
  part.predicted_us += whole.predicted_us;
  part.workspace_bytes += whole.workspace_bytes;
  part.weight_bytes += whole.weight_bytes;
  whole = std::move(part);
}

}  // namespace fusible
