// A recurrence region in the form that the CPU runs.
#pragma once

#include <vector>

#include "cpu/interpreter.h"
#include "cpu/weights.h"

namespace fusible::cpu::recurrence {

struct Cell {
  TileCode states;
  /// The second product's operand, if there is one.
  TileCode operand{};
};

/// What all sizes share.
struct Prepared {
  explicit Prepared(Region source);

  Region region;
  const anchor::Recurrence& anchor;
  /// For each direction.
  std::vector<Cell> cells;
  /// For each product.
  std::array<WeightsStore, 2> stores;
};

/// A tensor as planes, each of which has a row for every sequence.
struct Planes {
  Line planes, elements;
};

/// The region's views at known sizes. ops/recurrence.h has their shapes.
struct Problem {
  Problem(const Prepared& prepared, const Sizes& sizes);

  const Region& region;
  const ops::Recurrence& op;
  const std::vector<Cell>& cells;
  int64_t steps = 0, batch = 0, directions = 0, hidden = 0, input_count = 0, parameter_count = 0;
  /// [T, D] planes of [B, H, I] and of [B, H].
  Planes step_inputs, outputs;
  /// [D, P] planes of [H].
  Planes parameters;
  /// [D] planes of [B, H].
  std::vector<Planes> initial_states, final_states;
  Line lengths;
  /// Only where it rounds as a GPU does: [D, G] planes of [H], which undo the scales of the weights' rows.
  std::optional<Planes> weight_scales;
};

}  // namespace fusible::cpu::recurrence
