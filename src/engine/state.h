#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "compile/compiled_model.h"
#include "engine/file.h"
#include "engine/segments.h"
#include "fusible/engine.h"
#include "plan/growing_block.h"

namespace fusible {

/// What one call of `Engine::run` works with. It is kept for the next, since the driver allocates slowly.
struct Workbench {
  Context context;
  /// Room on the device for tensors that the caller has on the host.
  std::vector<GrowingBlock> inputs, outputs;
};

struct Engine::State {
  /// What it was built with. The cache is in the compiled models, and so is the graph unless that has control ops.
  Model settings;
  /// It has one of these two.
  std::shared_ptr<CompiledModel> compiled;
  std::shared_ptr<const SegmentedModel> segmented;
  std::vector<TensorInfo> inputs, outputs;

  std::mutex mutex;
  std::vector<Workbench> idle_workbenches;
};

/// As it was imported.
inline const Graph& graph_of(const Engine& engine) {
  const Graph& with_control = engine.state().settings.graph;
  return with_control.outputs.empty() ? engine.state().compiled->graph() : with_control;
}

/// Its own, or those of its segments. There is at least one.
std::vector<CompiledModel*> compiled_models(const Engine& engine);

inline Backend& backend_of(const Engine& engine) {
  const Engine::State& state = engine.state();
  return state.compiled ? state.compiled->backend() : backend_of(state.segmented->engines.front());
}

/// Uninitialised memory for an output.
Tensor allocate_result(const Engine& engine, DType dtype, const Shape& shape, Engine::Results results);
/// Waits for the stream.
Tensor copy_to_host(Backend& backend, const Tensor& tensor, Stream stream);

/// All that would make the engine again.
Model model_of(const Engine& engine);

std::vector<TensorInfo> describe_values(const Graph& graph, std::span<const NamedValue> values);

}  // namespace fusible
