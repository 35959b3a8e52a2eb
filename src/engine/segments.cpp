#include "engine/segments.h"

#include <algorithm>

#include "compile/describe_flow.h"
#include "engine/state.h"

namespace fusible {
namespace {

SizeRange range_of(const Segment& segment, const SizeRange& whole, const Symbols& given) {
  SizeRange range{sizes_of(segment, whole.least), sizes_of(segment, whole.usual), sizes_of(segment, whole.most)};
  const Requirements& requirements = segment.graph.requirements;
  range.is_known = (whole.is_known || segment.symbols.empty()) && std::ranges::includes(given, segment.symbols) &&
                   all_hold(requirements, range.least) && all_hold(requirements, range.usual) &&
                   all_hold(requirements, range.most);
  return range;
}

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

}  // namespace fusible
