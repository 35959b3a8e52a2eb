#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "compile/compiled_model.h"
#include "engine/file.h"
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
  /// What it was built with. The graph and the cache are in `compiled`.
  Model settings;
  std::shared_ptr<CompiledModel> compiled;
  std::vector<TensorInfo> inputs, outputs;

  std::mutex mutex;
  std::vector<Workbench> idle_workbenches;
};

inline Backend& backend_of(const Engine& engine) { return engine.state().compiled->backend(); }

/// All that would make the engine again.
Model model_of(const Engine& engine);

std::vector<TensorInfo> describe_values(const Graph& graph, std::span<const NamedValue> values);

}  // namespace fusible
