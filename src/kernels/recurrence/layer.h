// What the three recurrent families know of a layer.
#pragma once

#include "kernels/common/source.h"

namespace fusible {

struct Layer {
  explicit Layer(const Region& layer_region);

  const Region& region;
  const anchor::Recurrence& recurrence;
  Dim steps, batch;
  int directions, hidden, inputs, states, gates, products;
  /// The most that one product has.
  int widest_gates;
  int operand_bytes;

  // As resident.cuh counts them.
  int chunk_elements() const { return kChunkBytes / operand_bytes; }
  int chunks() const { return static_cast<int>(ceil_div(hidden, chunk_elements())); }
  int gate_tiles() const;
  /// That one cell holds from step to step, and while it is being computed.
  int cell_registers() const;
  /// Of the values that all cells of a unit share, and of the cell's own arithmetic.
  int shared_registers() const;
  /// That one of a multiprocessor's four schedulers takes for a fragment by 8 sequences, and for a warp's cells.
  double fragment_clocks(const Target& target) const;
  double cell_clocks() const;

  /// Ends with cell.cuh.
  void define(Source& source) const;

  static constexpr int kChunkBytes = 64;
  /// Of one thread.
  static constexpr int kFragmentBytes = 32, kFragmentRegisters = 8;
};

class RecurrentFamily : public Family {
 public:
  bool serves(const Region& region) const override { return region.as<anchor::Recurrence>() != nullptr; }
};

}  // namespace fusible
