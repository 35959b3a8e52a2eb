#pragma once

#include <filesystem>
#include <vector>

#include "fusible/engine.h"

namespace fusible {

/// What a file says of itself.
struct ModelInfo {
  /// Whether it is an engine file, and not an ONNX file.
  bool is_engine = false;
  std::vector<TensorInfo> inputs, outputs;
};

/// Reads an ONNX or engine file, and compiles nothing. It needs no GPU.
FUSIBLE_API ModelInfo inspect(const std::filesystem::path& model);

}  // namespace fusible
