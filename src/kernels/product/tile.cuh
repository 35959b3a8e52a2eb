// What the two main loops have in common. Needs the constants of `MainLoop::define`.
//
// A main loop multiplies kTileM rows of A by kTileN rows of B. Those of B come in kParts equal parts from different
// places, such as the gates of a recurrence, and each warp gets the same columns of every part. It defines:
//   kThreads, kSumWarps, kRowTiles, kPartTiles, Sums
//   first_row(), first_column()   of this warp, in the tile and in a part
//   prepare_pipeline(maps)        called by all threads; it touches no tensor
//   sync_sum_warps(), join_splits(sums), join_row_blocks(exchange, join, first, second)
//   run_roles(body)               calls body(role). A role has kLoads, kSums, takes_tile(depth), and
//                                 multiply(sums, a, b, first_k, depth)

constexpr int kPartRows = kTileN / kParts;
// Of each row, along K.
constexpr int kStageRowBytes = 128;
constexpr int kBlockDepth = kStageRowBytes / kOperandBytes;
constexpr int kStageBytes = kStageRows * kStageRowBytes, kHeldBlockBytes = kHeldRows * kStageRowBytes;
// A shallow product may keep its rows of B, all kHeldBlocks stages' worth, for all of a block's tiles. That takes most
// of the load off L2. A chain holds A; see chain.cuh.
constexpr bool kHoldsB = kHeldBlocks > 0 && !kChains;

// The blocks of a cluster may have the same rows of one operand. Each then loads a share of them, for all.
constexpr bool kSharesA = kASharers > 1, kSharesB = kBSharers > 1;

// Of every 8 columns of sums, a lane has 2. The rows of B are loaded in such an order that those of each kGroup
// columns lie side by side in the result.
__forceinline__ int shuffled_column(int row) {
  return row / kGroup * kGroup + row % 8 / 2 * (kGroup / 4) + row % kGroup / 8 * 2 + row % 2;
}

struct TensorMaps {
  TensorMap a, b, inner_b;
};

// Rows of one operand, both as the copy engine and as plain loads find them. Rows past the end give any values.
struct Rows {
  static constexpr bool kAreWindows = false;
  const TensorMap* map;
  int matrix;
  const char* start;  // Of that matrix.
  Index row_bytes;
  int count;
  int first;
  int part_stride = 0, last_part = 0;

  __forceinline__ int first_of(int part) const { return first + min(part, last_part) * part_stride; }
  __forceinline__ const char* address_at(int row, int k) const {
    return start + min(row, count - 1) * row_bytes + k * kOperandBytes;
  }

  // As A. `WindowRows` has these too.
  __forceinline__ const char* address_of(int row, int k) const { return address_at(first + row, k); }
  __forceinline__ static int k_in_b(int k) { return k; }
  __forceinline__ static int elements_from(int k, int depth) { return depth - k; }
};
