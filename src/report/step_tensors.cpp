#include "engine/state.h"
#include "fusible/profile.h"

namespace fusible {

std::vector<StepTensors> tensors_of_steps(const Engine& engine, const NamedShapes& shapes) {
  if (engine.state().segmented) return std::vector<StepTensors>(engine.plan(shapes).steps.size());
  CompiledModel& model = *engine.state().compiled;
  const Sizes sizes = solve_sizes(model.graph(), engine.complete_shapes(shapes));
  const auto add = [&](const Access& access, std::vector<TensorInfo>& tensors) {
    if (access.buffer < 0) return;
    const Buffer& buffer = model.lowered().buffers[access.buffer];
    std::string name = fmt::format("{} {}", buffer.is_constant() ? "constant" : "tensor", access.buffer);
    if (buffer.role == Buffer::Role::kInput) name = engine.inputs()[buffer.index].name;
    if (buffer.role == Buffer::Role::kOutput) name = engine.outputs()[buffer.index].name;
    const Shape shape = evaluate(access.view.shape(), sizes);
    tensors.push_back({std::move(name), access.dtype, shape, to_string(shape)});
  };
  std::vector<StepTensors> all;
  for (const Step& step : model.variant_for(sizes).steps) {
    StepTensors& tensors = all.emplace_back();
    for (const Access* read : step.region.reads()) add(*read, tensors.inputs);
    for (const Access& store : step.region.stores) add(store, tensors.outputs);
  }
  return all;
}

}  // namespace fusible
