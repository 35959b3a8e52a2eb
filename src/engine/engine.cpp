#include "fusible/engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "compile/describe.h"
#include "compile/describe_flow.h"
#include "engine/state.h"
#include "fusible/inspect.h"

namespace fusible {
namespace {

constexpr std::array<std::string_view, 4> kPrecisionNames{"auto", "strict", "fast", "fp8"};

Workbench take_workbench(const Engine& engine) {
  Engine::State& state = engine.state();
  const std::scoped_lock lock(state.mutex);
  if (state.idle_workbenches.empty()) {
    return {Context(engine), std::vector<GrowingBlock>(state.inputs.size()),
            std::vector<GrowingBlock>(state.outputs.size())};
  }
  Workbench bench = std::move(state.idle_workbenches.back());
  state.idle_workbenches.pop_back();
  return bench;
}

NamedTensors run_in_place(const Engine& engine, Workbench& bench, std::span<const Tensor> arguments,
                          Engine::Results results) {
  Backend& backend = backend_of(engine);
  const auto on_device = [&](const Tensor& tensor, GrowingBlock& room) {
    return tensor.device == backend.device() ? tensor.data : room.reserve(backend, tensor.bytes());
  };
  std::vector<Shape> shapes;
  std::ranges::transform(arguments, std::back_inserter(shapes), &Tensor::shape);
  NamedTensors outputs;
  std::vector<void*> targets;
  for (const Shape& shape : bench.context.prepare(shapes)) {
    const TensorInfo& info = engine.outputs()[targets.size()];
    outputs[info.name] = allocate_result(engine, info.dtype, shape, results);
    targets.push_back(on_device(outputs[info.name], bench.outputs[targets.size()]));
  }
  std::vector<const void*> sources;
  for (const Tensor& argument : arguments) {
    void* source = on_device(argument, bench.inputs[sources.size()]);
    if (source != argument.data) backend.copy(source, argument.data, argument.bytes(), nullptr);
    sources.push_back(source);
  }
  bench.context.enqueue(sources, targets);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const Tensor& output = outputs[engine.outputs()[i].name];
    if (output.data != targets[i]) backend.copy(output.data, targets[i], output.bytes(), nullptr);
  }
  return outputs;
}

NamedTensors run_and_copy(const Engine& engine, Workbench& bench, std::span<const Tensor> arguments,
                          Engine::Results results) {
  NamedTensors outputs;
  for (const Tensor& output : bench.context.run(arguments)) {
    const std::string& name = engine.outputs()[outputs.size()].name;
    engine.copy(output, outputs[name] = allocate_result(engine, output.dtype, output.shape, results));
  }
  return outputs;
}

}  // namespace

std::string_view version() { return FUSIBLE_VERSION; }

std::string_view name_of(Precision precision) { return kPrecisionNames.at(static_cast<std::size_t>(precision)); }

Precision parse_precision(std::string_view name) {
  const auto* found = std::ranges::find(kPrecisionNames, name);
  require(found != kPrecisionNames.end(), "there is no precision '{}'; the precisions are {}", name,
          fmt::join(kPrecisionNames, ", "));
  return static_cast<Precision>(found - kPrecisionNames.begin());
}

std::vector<TensorInfo> describe_values(const Graph& graph, std::span<const NamedValue> values) {
  std::vector<TensorInfo> infos;
  for (const auto& [name, value] : values) {
    const TensorType& type = graph.type(value);
    TensorInfo& info = infos.emplace_back(TensorInfo{name, type.dtype, {}, to_string(type.shape, graph.symbols)});
    for (const Dim& size : type.shape) info.shape.push_back(size.is_constant() ? size.value() : -1);
  }
  return infos;
}

const std::vector<TensorInfo>& Engine::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Engine::outputs() const { return state_->outputs; }
Device Engine::device() const { return backend_of(*this).device(); }
std::string Engine::device_name() const { return backend_of(*this).device_name(); }
Context Engine::context() const { return Context(*this); }

bool Engine::knows_output_shapes() const { return !state_->segmented || state_->segmented->output_shapes; }

std::vector<Shape> Engine::complete_shapes(const NamedShapes& given) const {
  if (const auto& model = state_->segmented)
    return fusible::complete_shapes(model->cut.interface, given, model->range.usual);
  return fusible::complete_shapes(state_->compiled->graph(), given, state_->compiled->range().usual);
}

PlanReport Engine::plan(const NamedShapes& shapes) const {
  const std::vector<CompiledModel*> models = compiled_models(*this);
  const auto describe_model = [&](int number, const Sizes& sizes) {
    return describe(models[number]->lowered(), models[number]->variant_for(sizes).steps, sizes);
  };
  const std::vector<Shape> complete = complete_shapes(shapes);
  return finish_plan(state_->segmented
                         ? describe_flow(state_->segmented->cut, models[0]->lowered().target, complete, describe_model)
                         : describe_model(0, solve_sizes(state_->compiled->graph(), complete)),
                     state_->settings.graph, state_->settings.origins);
}

std::vector<CompiledModel*> compiled_models(const Engine& engine) {
  if (engine.state().compiled) return {engine.state().compiled.get()};
  std::vector<CompiledModel*> models;
  for (const Engine& segment : engine.state().segmented->engines) models.push_back(segment.state().compiled.get());
  return models;
}

Model model_of(const Engine& engine) {
  Model model = engine.state().settings;
  model.graph = graph_of(engine);
  for (const CompiledModel* compiled : compiled_models(engine)) model.cache.merge(compiled->cache().entries());
  return model;
}

Tensor allocate_result(const Engine& engine, DType dtype, const Shape& shape, Engine::Results results) {
  return results == Engine::Results::kOnHost ? Tensor::allocate(dtype, shape) : engine.allocate(dtype, shape);
}

Tensor copy_to_host(Backend& backend, const Tensor& tensor, Stream stream) {
  Tensor copy = Tensor::allocate(tensor.dtype, tensor.shape);
  backend.copy(copy.data, tensor.data, tensor.bytes(), stream);
  backend.synchronize(stream);
  return copy;
}

void Engine::save(const std::filesystem::path& path) const { write_engine_file(path, model_of(*this)); }

Tensor Engine::allocate(DType dtype, Shape shape) const {
  const auto bytes = checked_multiply(element_count(shape), static_cast<int64_t>(size_of(dtype)));
  std::shared_ptr<void> memory = backend_of(*this).allocate(bytes);
  return {dtype, std::move(shape), memory.get(), device(), memory};
}

void Engine::copy(const Tensor& from, const Tensor& to, Stream stream) const {
  require(from.dtype == to.dtype && from.shape == to.shape, "cannot copy {} {} to {} {}", name_of(from.dtype),
          to_string(from.shape), name_of(to.dtype), to_string(to.shape));
  for (const Device where : {from.device, to.device}) {
    require(where == Device{} || where == device(), "a tensor is on {}, but the engine is on {}", name_of(where),
            name_of(device()));
  }
  backend_of(*this).copy(to.data, from.data, from.bytes(), stream);
}

NamedTensors Engine::run(const NamedTensors& inputs, Results results) const {
  NamedTensors convertible = inputs;
  for (auto& [name, input] : convertible) {
    if (input.device == Device{}) continue;
    require(input.device == device(), "input '{}' is on {}, but the engine runs on {}", name, name_of(input.device),
            name_of(device()));
    if (input.dtype != find_input(state_->inputs, name).dtype) input = copy_to_host(backend_of(*this), input, nullptr);
  }
  const std::vector<Tensor> arguments = order_inputs(state_->inputs, convertible);
  Workbench bench = take_workbench(*this);
  NamedTensors outputs = (state_->segmented ? run_and_copy : run_in_place)(*this, bench, arguments, results);
  bench.context.synchronize();
  const std::scoped_lock lock(state_->mutex);
  state_->idle_workbenches.push_back(std::move(bench));
  return outputs;
}

}  // namespace fusible
