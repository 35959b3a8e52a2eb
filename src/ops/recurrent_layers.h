// LSTM, GRU and plain RNN layers, as an input product and a Recurrence.
#pragma once

#include "ops/builder.h"

namespace fusible {

using Activation = std::function<Expr(Expr)>;

/// Gates are in ONNX's order: i, o, f, c for an LSTM and z, r, n for a GRU.
enum class CellKind : std::uint8_t { kRnn, kGru, kLstm };

/// With D directions, G gates, H units, T steps, B sequences and I features.
struct RecurrentLayer {
  struct Direction {
    bool reversed = false;
    /// RNN: the state's. GRU: the gates', the candidate's. LSTM: the gates', the candidate's, the output's.
    std::vector<Activation> activations;
  };

  CellKind kind = CellKind::kRnn;
  std::vector<Direction> directions;
  int64_t hidden_size = 0;
  /// Bounds what goes into the gates' and the candidate's activations. An LSTM's cell state is not bounded.
  std::optional<double> clip;
  /// LSTM: the forget gate is 1 - i.
  bool couples_gates = false;
  /// GRU: the reset gate scales the recurrent product, as in PyTorch, and not its operand.
  bool resets_after_product = false;

  Value input;                         // [T, B, I]
  Value input_weights;                 // [D, G * H, I]
  Value recurrent_weights;             // [D, G * H, H]
  std::optional<Value> biases;         // [D, 2 * G * H], those of the input product first
  std::optional<Value> peepholes;      // [D, 3 * H], in the order i, o, f
  std::optional<Value> lengths;        // int32 [B]
  std::optional<Value> initial_state;  // [D, B, H]; zeros if absent
  std::optional<Value> initial_cell;   // The same, for an LSTM
};

/// The program of one direction, for a Recurrence with so many parameters and states. It reads none of the values.
Program write_cell(const RecurrentLayer& layer, const RecurrentLayer::Direction& direction, int64_t parameters,
                   int64_t states);

/// Returns the outputs [T, B, D, H], the final state [D, B, H] and, for an LSTM, the final cell state.
std::vector<Value> add_recurrent_layer(Builder& builder, const RecurrentLayer& layer);

}  // namespace fusible
