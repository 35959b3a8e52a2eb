// A product with any tile program as its epilogue, on either main loop.
// Needs Epilogue, kPrefetchedBytes, kVector (which divides the columns), batch_count, row_count, column_count and
// depth.

// A warp passes 16 x 32 sums at a time through shared memory, so that 8 lanes cover 32 adjacent columns.
constexpr int kSlabColumns = 32;
constexpr int kSlabPitch = kSlabColumns + 8;  // Against bank conflicts.

__forceinline__ void finish_rows(const Arguments& a, const float (&sums)[kPartTiles][4], int batch, int top, int left) {
  constexpr int kSlabs = kPartTiles * 8 / kSlabColumns;
  constexpr int kPieces = 4 / kVector;
  const int lane = threadIdx.x % 32;
  const int rows = row_count(a), columns = column_count(a);
  if (top >= rows) return;
  float* slab = reinterpret_cast<float*>(spare_memory()) + threadIdx.x / 32 * 16 * kSlabPitch;
  const auto row_at = [&](int i) { return top + lane / 8 + 4 * i; };
  const auto column_at = [&](int s, int piece) { return left + s * kSlabColumns + lane % 8 * 4 + piece * kVector; };

  // Loads past an edge are clamped and not skipped, so that they need no branch and can all be in flight at once.
  Row offsets[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) offsets[i] = Row(a, batch, min(row_at(i), rows - 1));
  Epilogue<kVector> epilogues[2][4][kPieces];
  const auto fetch = [&](int s) {
#pragma unroll
    for (int i = 0; i < 4 * kPieces; ++i) {
      const int column = min(column_at(s, i % kPieces), columns - kVector);
      epilogues[s % 2][i / kPieces][i % kPieces].fetch(a, offsets[i / kPieces], column);
    }
  };

  // Narrow pieces take too many registers to be fetched a slab ahead.
  constexpr int kAhead = kPieces == 1 ? 1 : 0;
  if (kAhead > 0) fetch(0);
#pragma unroll
  for (int s = 0; s < kSlabs; ++s) {
    if (s + kAhead < kSlabs) fetch(s + kAhead);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float (&tile)[4] = sums[4 * s + i / 2];
      write<false, 2>(slab + (lane / 4 + i % 2 * 8) * kSlabPitch + i / 2 * 8 + lane % 4 * 2,
                      {tile[i % 2 * 2], tile[i % 2 * 2 + 1]});
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4 * kPieces; ++i) {
      const int row = i / kPieces, piece = i % kPieces;
      float values[kVector];
      read<false>(slab + (lane / 8 + 4 * row) * kSlabPitch + lane % 8 * 4 + piece * kVector, values);
      if (row_at(row) < rows && column_at(s, piece) < columns) {
        epilogues[s % 2][row][piece].finish(a, offsets[row], column_at(s, piece), values);
      }
    }
  }
}

template <class A>
__forceinline__ Rows rows_of(const Arguments& a, const TensorMap& map, int batch, Index count, int first) {
  const Index batch_offset = A::offset(a, batch, 0, 0);
  return {&map,
          batch_offset == 0 ? 0 : batch,
          reinterpret_cast<const char*>(start_of<A>(a) + batch_offset),
          A::offset(a, 0, 1, 0) * kOperandBytes,
          int(count),
          first};
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    fusible_kernel(const __grid_constant__ Arguments a, const __grid_constant__ TensorMaps maps) {
  // Small weights are cold in a real model. All threads ask for them at once, while the kernel ahead still runs.
  for (Index byte = (Index(blockIdx.x) * kThreads + threadIdx.x) * 128; byte < kPrefetchedBytes;
       byte += Index(gridDim.x) * kThreads * 128) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(reinterpret_cast<const char*>(start_of<Input<1>>(a)) + byte));
  }
  prepare_pipeline(maps);
  run_roles([&]<class Role>(Role& role) {
    // Tiles go down a band of rows before they move right, so that what is in flight shares operands in L2.
    // With kHoldsB the grid is a multiple of `across`, and a block keeps to its columns.
    constexpr unsigned kBand = kHoldsB ? 1 : 8;
    const unsigned down = kSharesB ? 2 * ceil_div(row_count(a), 2 * kTileM) : ceil_div(row_count(a), kTileM);
    const unsigned across = ceil_div(column_count(a), kTileN);
    if constexpr (!Input<1>::kConstant) wait_for_kernel_ahead();
    if constexpr (kHoldsB && Role::kLoads) {
      role.hold(rows_of<Input<1>>(a, maps.b, 0, column_count(a), blockIdx.x % across * kTileN));
    }
    if constexpr (Input<1>::kConstant) wait_for_kernel_ahead();
    for (unsigned tile = blockIdx.x; tile < unsigned(batch_count(a)) * down * across; tile += gridDim.x) {
      const unsigned batch = batch_count(a) == 1 ? 0 : tile / (down * across);
      const unsigned in_matrix = tile - batch * down * across;
      const unsigned band = in_matrix / (kBand * across) * kBand, in_band = in_matrix % (kBand * across);
      const unsigned height = min(kBand, down - band);
      const int top = (band + in_band % height) * kTileM, left = in_band / height * kTileN;
      Sums sums = {};
      [[maybe_unused]] const bool is_own =
          role.multiply(sums, rows_of<Input<0>>(a, maps.a, batch, row_count(a), top),
                        rows_of<Input<1>>(a, maps.b, batch, column_count(a), left), depth(a));
      if constexpr (Role::kSums) {
        if (!is_own) continue;
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i) {
          finish_rows(a, sums[i], batch, top + first_row() + 16 * i, left + first_column());
        }
      }
    }
  });
}
