#pragma once

#include "ops/builder.h"

namespace fusible::onnx {

/// [batch, tokens, heads * size] -> [batch, heads, tokens, size].
inline Value split_heads(Builder& b, Value x, const Dim& heads) {
  const Dims shape = b.shape(x);
  require(shape.size() == 3 && heads != 0, "needs 3 axes and a number of heads, but got {}", to_string(shape));
  return b.transpose(b.reshape(x, {shape[0], shape[1], heads, floor_div(shape[2], heads)}), {0, 2, 1, 3});
}

inline Value join_heads(Builder& b, Value x) {
  const Dims shape = b.shape(x);
  return b.reshape(b.transpose(x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

}  // namespace fusible::onnx
