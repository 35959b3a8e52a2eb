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
};

/// How the blocks of a launch share out the work; see key_shares.cuh.
struct Sharing {
  AttentionSizes sizes;
  /// Of a block, and of a tile.
  int queries = 0, keys = 0;
  /// The most blocks that share a task's keys, and how many blocks the card holds at once.
  int most_splits = 1;
  int64_t room = 0;

  Dim tasks() const { return sizes.heads * ceil_div(sizes.queries, queries); }
  Dim splits() const;
  Dim scratch_bytes() const;
  /// The values of `most_splits` above 1 that are worth a look at these sizes.
  std::vector<int> useful_splits(const Problem& problem) const;
  /// For a block with this many threads.
  double joining_clocks(const Problem& problem, int threads) const;
  /// The tiles of keys that a block goes through, on average.
  double key_tiles(const Problem& problem) const;
};

/// For each of the blocks that share a multiprocessor.
int shared_bytes_of_each(const Target& target, int blocks);

/// softmax.cuh, key_shares.cuh and all that they need. `region` is `shaped` with three axes, and the source's own.
void define_softmax(Source& source, const Region& shaped, const Region& region, const Sharing& sharing);

}  // namespace fusible
