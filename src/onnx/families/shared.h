// Parts of one family's ops that others are made of.
#pragma once

#include "onnx/call.h"

namespace fusible::onnx {

/// With the node's attributes, which are those of Conv.
Value convolve(const Call& call, Value x, Value weights, std::optional<Value> bias);

}  // namespace fusible::onnx
