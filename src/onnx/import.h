#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "ir/graph.h"

namespace fusible::onnx {

struct Model;

using Warn = std::function<void(std::string_view)>;

/// Reads an ONNX file. The weights of a large model stay mapped from it and from its external data.
Graph import_model(const std::filesystem::path& path, const Warn& warn = {});

/// The same, for a model that has been read.
Graph import_model(const Model& model, const Warn& warn = {});

}  // namespace fusible::onnx
