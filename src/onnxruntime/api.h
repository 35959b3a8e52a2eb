// ONNX Runtime's C++ interface. The host hands over its functions, so nothing of it is linked.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <span>
#include <vector>

namespace fusible::ort {

using Nodes = std::vector<Ort::ConstNode>;
using Values = std::vector<Ort::ConstValueInfo>;

}  // namespace fusible::ort
