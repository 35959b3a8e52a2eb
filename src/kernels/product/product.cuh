// A product with any tile program as its epilogue, on either main loop.
// Needs RowsOfA, with_strip, kPrefetchedBytes, batch_count, row_count, column_count and depth.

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

template <class A = RowsOfA>
__forceinline__ A activations_at(const Arguments& a, const TensorMaps& maps, int batch, int top) {
  if constexpr (A::kAreWindows)
    return {a, &maps.a, top};
  else
    return rows_of<Input<0>>(a, maps.a, batch, row_count(a), top);
}

// The second part of a tile is half of all columns further on.
__forceinline__ Rows weights_at(const Arguments& a, const TensorMaps& maps, int batch, int left) {
  Rows rows = rows_of<Input<1>>(a, maps.b, batch, kParts * column_count(a), place_tile(a, left));
  rows.part_stride = column_count(a), rows.last_part = kParts - 1;
  return rows;
}

__forceinline__ void finish_sums(Sums& sums) {
#pragma unroll
  for (int i = 0; i < kRowTiles; ++i) {
#pragma unroll
    for (int j = 0; j < 4 * kParts * kPartTiles; ++j) sums[i][j / 4][j % 4] = finish_sum(sums[i][j / 4][j % 4]);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    fusible_kernel(const __grid_constant__ Arguments a, const __grid_constant__ TensorMaps maps) {
  // Small weights are cold in a real model. All threads ask for them at once, while the kernel ahead still runs.
  for (unsigned line = blockIdx.x * kThreads + threadIdx.x; Index(line) < kPrefetchedBytes / 128;
       line += min(gridDim.x, 1u << 16) * kThreads) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(reinterpret_cast<const char*>(start_of<Input<1>>(a)) + 128 * line));
  }
  prepare_pipeline(maps);
  run_roles([&]<class Role>(Role& role) {
    // Tiles go down a band of rows before they move right, so that what is in flight shares operands in L2.
    // With kHoldsB or kRowBlocks the grid is a multiple of `across`, and a block keeps to its columns.
    constexpr unsigned kBand = kHoldsB || kRowBlocks > 1 ? 1 : 8;
    const unsigned down = kSharesB ? 2 * ceil_div(row_count(a), 2 * kTileM) : ceil_div(row_count(a), kTileM);
    const unsigned across = ceil_div(column_count(a), kPartRows);
    if constexpr (!Input<1>::kConstant) wait_for_kernel_ahead(a);
    if constexpr (kHoldsB && Role::kLoads)
      role.template hold<RowsOfA>(weights_at(a, maps, 0, blockIdx.x % across * kPartRows));
    if constexpr (Input<1>::kConstant) wait_for_kernel_ahead(a);
    const int split_depth = kSplits > 1 ? ceil_div(depth(a), kBlockDepth * kSplits) * kBlockDepth : depth(a);
    const int first_k = blockIdx.x % kSplits * split_depth;
    const int own_depth = kSplits > 1 ? max(min(int(depth(a)) - first_k, split_depth), 0) : split_depth;
    for (unsigned tile = blockIdx.x / kSplits; tile < unsigned(batch_count(a)) * down * across;
         tile += gridDim.x / kSplits) {
      if (!role.takes_tile(own_depth)) continue;
      const unsigned batch = batch_count(a) == 1 ? 0 : tile / (down * across);
      const unsigned in_matrix = tile - batch * down * across;
      const unsigned band = in_matrix / (kBand * across) * kBand, in_band = in_matrix % (kBand * across);
      const unsigned height = min(kBand, down - band);
      const int top = (band + in_band % height) * kTileM, left = in_band / height * kPartRows;
      const auto multiply = [&](Sums& sums) {
        role.multiply(sums, activations_at(a, maps, batch, top), weights_at(a, maps, batch, left), first_k, own_depth);
      };
      Sums sums = {};
      if constexpr (!Role::kSums) {
        multiply(sums);
      } else {
        with_strip(left, [&]<class Strip>(Strip*) {
          Strip strip(a, batch, top + first_row(), left);
          strip.start();
          multiply(sums);
          finish_sums(sums);
          if (kSplits > 1 && !join_splits(sums)) return;
          strip.finish(sums[0], role);
#pragma unroll
          for (int i = 1; i < kRowTiles; ++i) {
            Strip further(a, batch, top + first_row() + 16 * i, left);
            further.start();
            further.finish(sums[i], role);
          }
        });
      }
      if (kSplits > 1) break;
    }
  });
}
