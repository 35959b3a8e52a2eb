#pragma once

#include <filesystem>

#include "onnx/model.h"

namespace fusible::onnx {

/// Parses an ONNX file. Where the file is something else, the refusal says what.
Model read_model(const std::filesystem::path& path);

}  // namespace fusible::onnx
