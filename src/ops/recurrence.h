#pragma once

#include <numeric>

#include "ir/op.h"

namespace fusible::ops {

/// A loop over T steps of B sequences in D directions, each with H units. It serves every cell type.
///
/// Each step multiplies state 0 by the first `product_gates[0]` matrices of the weights. Where there is a second
/// product, it multiplies the cell's last output, which must not depend on it, by the other matrices. The cell then
/// gives the new states. State 0 is also the step's output.
///
/// Inputs, where E is the weights' type:
///   step inputs  f32[T, B, D, H, I]   the input product, done for all steps at once
///   weights      E[D, G, H, H]        sum[gate, unit] = weights[direction, gate, unit, :] . operand
///   parameters   f32[D, P, H]         biases and peepholes; P may be 0
///   states       E[D, B, H]           one input for each
///   lengths      i32[B]               optional. Steps at or past a length keep the states and output zeros.
///                                     The final states of a sequence with no steps are zeros.
/// Results: the outputs E[T, B, D, H], and each final state E[D, B, H]. States are float32 between steps.
struct Recurrence {
  static constexpr std::string_view kName = "recurrence";
  enum InputIndex : std::uint8_t { kStepInputs, kWeights, kParameters, kFirstState };

  /// For each direction: 1 if it runs from the last step to the first, else 0.
  std::vector<int64_t> reversed;
  /// For each direction. Its float32 inputs are I step inputs, P parameters, the states and G sums, in that order.
  std::vector<Program> cells;
  /// How many gates each of the one or two products has.
  std::vector<int64_t> product_gates;
  int64_t states = 1;

  void attributes(auto&& visit) {
    visit("reversed", reversed);
    visit("cells", cells);
    visit("product_gates", product_gates);
    visit("states", states);
  }
  std::vector<TensorType> infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;

  int64_t gates() const { return std::accumulate(product_gates.begin(), product_gates.end(), int64_t{0}); }
  int64_t lengths_index() const { return kFirstState + states; }
};

}  // namespace fusible::ops
