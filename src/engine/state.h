#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "compile/compiled_model.h"
#include "engine/file.h"
#include "fusible/engine.h"

namespace fusible {

struct Engine::State {
  /// What it was built with. The graph and the cache are in `compiled`.
  Model settings;
  std::shared_ptr<CompiledModel> compiled;
  std::vector<TensorInfo> inputs, outputs;

  /// For `Engine::run`.
  std::mutex mutex;
  std::vector<Context> idle_contexts;
};

inline Backend& backend_of(const Engine& engine) { return engine.state().compiled->backend(); }

std::vector<TensorInfo> describe_values(const Graph& graph, std::span<const NamedValue> values);

}  // namespace fusible
