#include <algorithm>
#include <list>
#include <optional>
#include <utility>

#include "engine/state.h"
#include "engine/tensor_pool.h"
#include "plan/growing_block.h"

namespace fusible {
namespace {

// Each holds a CUDA graph.
constexpr std::size_t kMostBindings = 64;

/// What a context keeps for one set of input shapes.
struct Binding {
  std::vector<Shape> inputs, outputs;
  Sizes sizes;
  std::vector<std::size_t> input_bytes{}, output_bytes{};
  const LoadedSteps* variant = nullptr;
  std::optional<Schedule> schedule{};
};

/// One of the caller's buffers.
struct Port {
  int buffer = 0;
  /// Stands in for a buffer that is not aligned as the kernels need, and for an input that an output overlaps.
  GrowingBlock stand_in{};
};

bool overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes) {
  const auto a_start = reinterpret_cast<std::uintptr_t>(a);
  const auto b_start = reinterpret_cast<std::uintptr_t>(b);
  return std::max(a_start, b_start) < std::min(a_start + a_bytes, b_start + b_bytes);
}

}  // namespace

struct Context::State {
  struct Straight;
  struct Segmented;

  explicit State(Engine of) : engine(std::move(of)) {}
  virtual ~State() = default;
  virtual const std::vector<Shape>& prepare(std::span<const Shape> input_shapes) = 0;
  virtual void enqueue(std::span<const void* const> inputs, std::span<void* const> outputs, Stream stream) = 0;
  virtual std::vector<Tensor> run(std::span<const Tensor> inputs, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;

  Engine engine;
  bool is_prepared = false;
};

// For a model without control ops.
struct Context::State::Straight final : Context::State {
  Straight(const Engine& of, std::shared_ptr<const Probe> probe) : State(of) {
    signals.probe = std::move(probe);
    const std::vector<Buffer>& buffers = model->lowered().buffers;
    for (int i = 0; i < std::ssize(buffers); ++i) {
      if (buffers[i].role == Buffer::Role::kInput) inputs[buffers[i].index].buffer = i;
      if (buffers[i].role == Buffer::Role::kOutput) outputs[buffers[i].index].buffer = i;
    }
  }

  std::vector<std::size_t> bytes_at(std::span<const Port> ports, const Sizes& sizes) const {
    std::vector<std::size_t> bytes;
    for (const Port& port : ports) bytes.push_back(bytes_of(model->lowered().buffers[port.buffer], sizes));
    return bytes;
  }

  // Returns whether the stand-in has taken the buffer's place.
  bool connect(Port& port, void* address, std::size_t bytes, bool is_captured, bool is_overwritten = false) {
    constexpr std::uintptr_t kVectorBytes = 16;
    const DType dtype = model->lowered().buffers[port.buffer].dtype;
    const std::uintptr_t alignment = model->lowered().target.is_gpu() ? kVectorBytes : size_of(dtype);
    require(address != nullptr || bytes == 0, "a buffer is null, but its tensor is not empty");
    const bool is_usable = !is_overwritten && reinterpret_cast<std::uintptr_t>(address) % alignment == 0;
    addresses[port.buffer] = is_usable ? address : port.stand_in.reserve(backend, bytes, is_captured);
    return !is_usable;
  }

  const std::vector<Shape>& prepare(std::span<const Shape> input_shapes) override;
  void enqueue(std::span<const void* const> sources, std::span<void* const> targets, Stream stream) override;
  std::vector<Tensor> run(std::span<const Tensor> arguments, Stream stream) override;
  void synchronize(Stream stream) override;

  std::shared_ptr<CompiledModel> model = engine.state().compiled;
  Backend& backend = model->backend();
  Signals signals = backend.make_signals();
  std::vector<void*> addresses = model->constants();
  std::vector<Port> inputs{model->graph().inputs.size()}, outputs{model->graph().outputs.size()};
  GrowingBlock arena;
  std::list<Binding> bindings;  // The latest comes first.
  TensorPool pool;
  const LoadedSteps* last_variant = nullptr;
};

const std::vector<Shape>& Context::State::Straight::prepare(std::span<const Shape> input_shapes) {
  const auto known = std::ranges::find_if(
      bindings, [&](const Binding& binding) { return std::ranges::equal(binding.inputs, input_shapes); });
  if (known != bindings.end()) {
    bindings.splice(bindings.begin(), bindings, known);
  } else {
    const Graph& graph = model->graph();
    Binding binding{.inputs = {input_shapes.begin(), input_shapes.end()}, .sizes = solve_sizes(graph, input_shapes)};
    for (const NamedValue& output : graph.outputs) {
      binding.outputs.push_back(evaluate(graph.type(output.value).shape, binding.sizes));
    }
    binding.input_bytes = bytes_at(inputs, binding.sizes);
    binding.output_bytes = bytes_at(outputs, binding.sizes);
    bindings.push_front(std::move(binding));
    if (bindings.size() > kMostBindings) bindings.pop_back();
  }
  return bindings.front().outputs;
}

void Context::State::Straight::enqueue(std::span<const void* const> sources, std::span<void* const> targets,
                                       Stream stream) {
  const bool is_captured = backend.is_capturing(stream);
  Binding& binding = bindings.front();
  if (!binding.schedule) {
    binding.variant = &model->variant_for(binding.sizes, !is_captured);
    binding.schedule.emplace(backend, *binding.variant, model->lowered().buffers, addresses, binding.sizes, signals);
  }
  void* memory = arena.reserve(backend, binding.schedule->arena_bytes(), is_captured);

  for (std::size_t i = 0; i < sources.size(); ++i) {
    Port& port = inputs[i];
    const std::size_t bytes = binding.input_bytes[i];
    bool is_overwritten = false;
    for (std::size_t j = 0; j < targets.size(); ++j) {
      is_overwritten |= overlap(sources[i], bytes, targets[j], binding.output_bytes[j]);
    }
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): no step stores to an input.
    if (connect(port, const_cast<void*>(sources[i]), bytes, is_captured, is_overwritten)) {
      backend.copy(addresses[port.buffer], sources[i], bytes, stream);
    }
  }
  for (std::size_t i = 0; i < targets.size(); ++i) {
    connect(outputs[i], targets[i], binding.output_bytes[i], is_captured);
  }
  binding.schedule->enqueue(addresses, memory, stream);
  last_variant = binding.variant;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const void* written = addresses[outputs[i].buffer];
    if (written != targets[i]) backend.copy(targets[i], written, binding.output_bytes[i], stream);
  }
}

std::vector<Tensor> Context::State::Straight::run(std::span<const Tensor> arguments, Stream stream) {
  std::vector<Shape> shapes;
  std::vector<Tensor> uploads;
  std::vector<const void*> sources;
  for (const Tensor& argument : arguments) {
    shapes.push_back(argument.shape);
    sources.push_back(argument.data);
    if (argument.device == backend.device() || argument.count() == 0) continue;
    engine.copy(argument, uploads.emplace_back(pool.allocate(backend, argument.dtype, argument.shape)), stream);
    sources.back() = uploads.back().data;
  }
  std::vector<Tensor> results;
  std::vector<void*> targets;
  for (const Shape& shape : prepare(shapes)) {
    results.push_back(pool.allocate(backend, engine.outputs()[results.size()].dtype, shape));
    targets.push_back(results.back().data);
  }
  enqueue(sources, targets, stream);
  return results;
}

void Context::State::Straight::synchronize(Stream stream) {
  backend.synchronize(stream);
  const std::size_t fault = std::exchange(*signals.fault, 0);
  if (fault == 0) return;
  const std::vector<Step>& steps = last_variant->steps;
  fail("{}", describe_fault(steps[std::min(fault, steps.size()) - 1].region));
}

struct Context::State::Segmented final : Context::State {
  using State::State;

  const std::vector<Shape>& prepare(std::span<const Shape> input_shapes) override {
    const SegmentedModel& model = *engine.state().segmented;
    if (!model.output_shapes)
      fail("the shapes of this model's outputs depend on data, so it needs `run` in place of `prepare`");
    const Sizes sizes = solve_sizes(model.cut.interface, input_shapes);
    inputs.assign(input_shapes.begin(), input_shapes.end());
    outputs.clear();
    for (const Dims& shape : *model.output_shapes) outputs.push_back(evaluate(shape, sizes));
    return outputs;
  }

  void enqueue(std::span<const void* const> sources, std::span<void* const> targets, Stream stream) override {
    std::vector<Tensor> arguments;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): no step stores to an input.
      arguments.push_back({engine.inputs()[i].dtype, inputs[i], const_cast<void*>(sources[i]), engine.device()});
    }
    for (std::size_t i = 0; const Tensor& result : run(arguments, stream)) {
      engine.copy(result, {result.dtype, outputs[i], targets[i], result.device}, stream);
      ++i;
    }
  }

  std::vector<Tensor> run(std::span<const Tensor> arguments, Stream stream) override {
    return runner.run(arguments, stream);
  }
  void synchronize(Stream stream) override { runner.synchronize(stream); }

  SegmentRunner runner{engine.state().segmented};
  std::vector<Shape> inputs, outputs;
};

Context::Context(const Engine& engine, std::shared_ptr<const Probe> probe) {
  if (engine.state().segmented) {
    state_ = std::make_unique<State::Segmented>(engine);
  } else {
    state_ = std::make_unique<State::Straight>(engine, std::move(probe));
  }
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

const std::vector<Shape>& Context::prepare(std::span<const Shape> input_shapes) {
  state_->is_prepared = false;
  const std::vector<Shape>& outputs = state_->prepare(input_shapes);
  state_->is_prepared = true;
  return outputs;
}

void Context::enqueue(std::span<const void* const> inputs, std::span<void* const> outputs, Stream stream) {
  const Engine& engine = state_->engine;
  require(state_->is_prepared, "enqueue needs the shapes of the inputs: call prepare first");
  require(inputs.size() == engine.inputs().size() && outputs.size() == engine.outputs().size(),
          "the model has {} inputs and {} outputs, but got buffers for {} and {}", engine.inputs().size(),
          engine.outputs().size(), inputs.size(), outputs.size());
  state_->enqueue(inputs, outputs, stream);
}

std::vector<Tensor> Context::run(std::span<const Tensor> inputs, Stream stream) {
  require(std::ranges::equal(inputs, state_->engine.inputs(), {}, &Tensor::dtype, &TensorInfo::dtype),
          "the inputs differ from the model's in number or in element type");
  state_->is_prepared = false;
  return state_->run(inputs, stream);
}

void Context::synchronize(Stream stream) { state_->synchronize(stream); }

}  // namespace fusible
