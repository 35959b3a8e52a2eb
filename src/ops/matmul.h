#pragma once

#include "ir/op.h"

namespace fusible::ops {

/// [..., M, K] x [..., K, N] with the same leading sizes, or [..., K] x [K, N].
/// Operands are both float16, bfloat16 or float32. Sums are float32, and are then rounded to `result`.
struct MatMul {
  static constexpr std::string_view kName = "matmul";
  DType result = DType::kF32;
  void attributes(auto&& visit) { visit("result", result); }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// Refuses an element type that products do not take.
void check_product_dtype(DType dtype);

}  // namespace fusible::ops
