// What the attention families have in common.
#pragma once

#include "kernels/common/source.h"

namespace fusible {

struct AttentionSizes {
  explicit AttentionSizes(const Region& region);

  Dim heads, queries, keys;
  int64_t depth, values;
  /// How many tensors the score program reads.
  int64_t score_loads;
  bool is_causal;

  /// The tiles of keys that a block goes through, on average.
  double key_tiles(const Problem& problem, int tile_keys) const;
};

/// For each of the blocks that share a multiprocessor.
int shared_bytes_of_each(const Target& target, int blocks);

/// softmax.cuh and all that it needs. `region` is `shaped` with three axes, and the source's own.
void define_softmax(Source& source, const Region& shaped, const Region& region, int tile_keys);

}  // namespace fusible
