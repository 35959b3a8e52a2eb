#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "ir/graph.h"

namespace fusible::onnx {

/// Reads an ONNX file. Weights stay mapped from it and from its external data.
Graph import_model(const std::filesystem::path& path, const std::function<void(std::string_view)>& warn = {});

}  // namespace fusible::onnx
