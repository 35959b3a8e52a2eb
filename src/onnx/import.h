#pragma once

#include <functional>
#include <string_view>

#include "ir/graph.h"

namespace fusible::onnx {

struct Model;

using Warn = std::function<void(std::string_view)>;

/// The graph's weights share the model's memory.
Graph import_model(const Model& model, const Warn& warn = {});

}  // namespace fusible::onnx
