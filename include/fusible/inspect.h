#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "fusible/engine.h"

namespace fusible {

struct Model;

/// A file that has been read, and what it says of itself.
struct ModelInfo {
  /// Whether it is an engine file, and not an ONNX file.
  bool is_engine = false;
  std::vector<TensorInfo> inputs, outputs;
  std::shared_ptr<const Model> model;
};

/// Reads an ONNX or engine file, and compiles nothing. It needs no GPU.
FUSIBLE_API ModelInfo inspect(const std::filesystem::path& model, const Options& options = {});

/// Refuses a name that the model does not have.
FUSIBLE_API const TensorInfo& find_input(std::span<const TensorInfo> expected, std::string_view name);

/// As for a path, without reading the file again.
FUSIBLE_API Engine compile(const ModelInfo& model, const Options& options = {});
FUSIBLE_API PlanReport explain(const ModelInfo& model, const Options& options = {});

}  // namespace fusible
