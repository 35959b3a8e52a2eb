// The host's side of the two main loops, which products and streamed recurrences share.
#pragma once

#include <algorithm>

#include "kernels/common/source.h"
#include "kernels/common/wgmma.h"

namespace fusible {

struct MainLoop {
  bool uses_wgmma = false;
  Operand operand = Operand::kFp16;
  int tile_m = 0, tile_n = 0;
  /// Equal parts of the tile's columns; see tile.cuh.
  int parts = 1;
  /// The columns within which B's rows are shuffled; see tile.cuh. 8 leaves them in order.
  int group = 8;
  /// How many blocks of a cluster share out K. For `wgmma`.
  int splits = 1;
  /// How many blocks of a cluster share out the rows of a row program. For `wgmma`.
  int row_blocks = 1;
  /// How many warps share out the tile's columns. `mma.sync` is faster with two.
  int column_warps = uses_wgmma ? 1 : 2;
  /// Whether the tensor cores sum only one stage at a time, and those sums are added in float32.
  bool promotes = false;
  /// Whether two warpgroups take turns at tiles of 64 rows. For `wgmma`.
  bool takes_turns = false;
  /// Stages' worth of B that stay in shared memory; see tile.cuh. It needs `takes_turns`, or `chains`.
  int held_blocks = 0;
  /// Whether the held blocks are A's, and the stages take the two Bs of a chain.
  bool chains = false;
  /// The operand that a cluster loads together: for a pair of blocks, or A for all row blocks. For `wgmma`.
  enum class Shared : std::uint8_t { kNone, kA, kB } shared = Shared::kNone;

  int summing_warps() const { return uses_wgmma && !takes_turns ? tile_m / 16 : 8; }
  int threads() const { return 32 * summing_warps() + (uses_wgmma ? 128 : 0); }
  int a_sharers() const { return shared == Shared::kA ? std::max(row_blocks, 2) : 1; }
  int b_sharers() const { return shared == Shared::kB ? 2 : 1; }
  int cluster() const { return std::max(a_sharers(), row_blocks) * b_sharers() * splits; }
  /// For what the other blocks of the cluster send; see cluster_sums.cuh.
  int spare_bytes() const;
  /// The rows that one copy takes.
  int a_box() const { return tile_m / a_sharers(); }
  int b_box() const { return tile_n / parts / b_sharers(); }
  /// Along K, in one stage.
  int64_t block_depth() const;
  /// That pass through the stages.
  int streamed_rows() const { return chains ? 256 : tile_m + (held_blocks > 0 ? 0 : tile_n); }
  int held_block_rows() const { return chains ? tile_m : tile_n; }
  int held_rows() const { return held_blocks * held_block_rows(); }
  /// As many as fit, and as help. A tile needs at least 2.
  int stages(const Target& target) const;
  int shared_bytes(const Target& target) const;
  /// For one tile, with this many blocks at work, if L2 gives each multiprocessor `l2_rate` bytes a clock when all ask.
  double predict_clocks(const Target& target, double depth, double blocks, double l2_rate) const;
  /// What shared memory takes to fill one stage and give it to `wgmma`, at the rate of `Target::tensor_flops`.
  double shared_memory_clocks() const;
  void define(Source& source, const Target& target) const;
};

}  // namespace fusible
