// Makes a Recurrence, and the input product before it, of a cell that has been read.
#pragma once

#include "ops/builder.h"
#include "passes/cell_reader.h"

namespace fusible {

struct FoundCell {
  /// What an input of the program stands for in all steps.
  struct Input {
    /// As in CellInput. The values of the terms that vary have an axis of steps.
    CellInput read;
    std::vector<bool> varies{};
    /// Whether it is a product of state 0, or of `read.operand`.
    bool is_sum = false;
    std::optional<int> state{};
  };

  /// Its outputs are the new states. State 0 is the one that is multiplied.
  Program program;
  std::vector<Input> inputs;
  std::vector<Value> initial_states;
  Dim steps, batch;
  int64_t units = 0;
};

/// Returns state 0 of each step, [steps, batch, units], and then the final states, [batch, units].
/// Nothing if a Recurrence cannot express it. An LSTM, a GRU or a plain RNN gets the very nodes that its own op gets.
std::optional<std::vector<Value>> add_found_cell(Builder& b, const FoundCell& cell);

}  // namespace fusible
