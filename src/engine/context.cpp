#include <algorithm>
#include <list>
#include <optional>
#include <utility>

#include "engine/state.h"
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
  explicit State(std::shared_ptr<CompiledModel> compiled) : model(std::move(compiled)) {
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

  std::shared_ptr<CompiledModel> model;
  Backend& backend = model->backend();
  Signals signals = backend.make_signals();
  std::vector<void*> addresses = model->constants();
  std::vector<Port> inputs{model->graph().inputs.size()}, outputs{model->graph().outputs.size()};
  GrowingBlock arena;
  std::list<Binding> bindings;  // The latest comes first.
  bool is_prepared = false;
  const LoadedSteps* last_variant = nullptr;
};

Context::Context(const Engine& engine, std::shared_ptr<const Probe> probe)
    : state_(std::make_unique<State>(engine.state().compiled)) {
  state_->signals.probe = std::move(probe);
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

const std::vector<Shape>& Context::prepare(std::span<const Shape> input_shapes) {
  std::list<Binding>& bindings = state_->bindings;
  state_->is_prepared = false;
  const auto known = std::ranges::find_if(
      bindings, [&](const Binding& binding) { return std::ranges::equal(binding.inputs, input_shapes); });
  if (known != bindings.end()) {
    bindings.splice(bindings.begin(), bindings, known);
  } else {
    const Graph& graph = state_->model->graph();
    Binding binding{.inputs = {input_shapes.begin(), input_shapes.end()}, .sizes = solve_sizes(graph, input_shapes)};
    for (const NamedValue& output : graph.outputs) {
      binding.outputs.push_back(evaluate(graph.type(output.value).shape, binding.sizes));
    }
    binding.input_bytes = state_->bytes_at(state_->inputs, binding.sizes);
    binding.output_bytes = state_->bytes_at(state_->outputs, binding.sizes);
    bindings.push_front(std::move(binding));
    if (bindings.size() > kMostBindings) bindings.pop_back();
  }
  state_->is_prepared = true;
  return bindings.front().outputs;
}

void Context::enqueue(std::span<const void* const> inputs, std::span<void* const> outputs, Stream stream) {
  State& state = *state_;
  require(state.is_prepared, "enqueue needs the shapes of the inputs: call prepare first");
  require(inputs.size() == state.inputs.size() && outputs.size() == state.outputs.size(),
          "the model has {} inputs and {} outputs, but got buffers for {} and {}", state.inputs.size(),
          state.outputs.size(), inputs.size(), outputs.size());
  Backend& backend = state.backend;
  const bool is_captured = backend.is_capturing(stream);
  Binding& binding = state.bindings.front();
  if (!binding.schedule) {
    binding.variant = &state.model->variant_for(binding.sizes, !is_captured);
    binding.schedule.emplace(backend, *binding.variant, state.model->lowered().buffers, state.addresses, binding.sizes,
                             state.signals);
  }
  void* arena = state.arena.reserve(backend, binding.schedule->arena_bytes(), is_captured);

  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Port& port = state.inputs[i];
    const std::size_t bytes = binding.input_bytes[i];
    bool is_overwritten = false;
    for (std::size_t j = 0; j < outputs.size(); ++j) {
      is_overwritten |= overlap(inputs[i], bytes, outputs[j], binding.output_bytes[j]);
    }
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): no step stores to an input.
    if (state.connect(port, const_cast<void*>(inputs[i]), bytes, is_captured, is_overwritten)) {
      backend.copy(state.addresses[port.buffer], inputs[i], bytes, stream);
    }
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    state.connect(state.outputs[i], outputs[i], binding.output_bytes[i], is_captured);
  }
  binding.schedule->enqueue(state.addresses, arena, stream);
  state.last_variant = binding.variant;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const void* written = state.addresses[state.outputs[i].buffer];
    if (written != outputs[i]) backend.copy(outputs[i], written, binding.output_bytes[i], stream);
  }
}

void Context::synchronize(Stream stream) {
  state_->backend.synchronize(stream);
  const std::size_t fault = std::exchange(*state_->signals.fault, 0);
  if (fault == 0) return;
  const std::vector<Step>& steps = state_->last_variant->steps;
  fail("{}", describe_fault(steps[std::min(fault, steps.size()) - 1].region));
}

}  // namespace fusible
