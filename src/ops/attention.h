#pragma once

#include "ir/op.h"

namespace fusible::ops {

/// softmax(score(q . k, ...)) x v. Front ends spell attention out, and a rule finds it.
///
/// Inputs: q[..., Q, D], k[..., K, D] and v[..., K, V] of one type, and then the score's other inputs [..., Q, K].
/// The result is [..., Q, V]. `anchor::Attention` in passes/region.h says what the attributes mean.
struct Attention {
  static constexpr std::string_view kName = "attention";
  enum InputIndex : std::uint8_t { kQueries, kKeys, kValues, kFirstScoreInput };

  Program score;
  /// The offset of a causal mask, or nothing.
  Dims causal;
  bool zeroes_masked_rows = false;
  DType result = DType::kF32;

  void attributes(auto&& visit) {
    visit("score", score);
    visit("causal", causal);
    visit("zeroes_masked_rows", zeroes_masked_rows);
    visit("result", result);
  }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

}  // namespace fusible::ops
