// Runs a program with row reductions, such as a softmax or a norm. kLanes threads share a row. Neighbouring threads
// have neighbouring columns, or, with kAcross, neighbouring rows, whichever lie together in memory.
// Needs those, kThreads, kVector (which divides the columns), kHeld, kAtOnce, row_count, column_count, Epilogue and
// read_anchor.
// If kBlockLanes is not 0, the last phase is over blocks of a row: those that so many neighbouring lanes hold.

constexpr int kRows = kThreads / kLanes;
constexpr int kLaneStep = kAcross ? kRows : 1;
constexpr int kLanesInWarp = lesser(kLanes, greater(32 / kLaneStep, 1));

// Every lane joins the shares in the same order, and so gets the same bits.
template <class T, class Join>
__forceinline__ T join_lanes(T share, int row, int lane, Join join) {
#pragma unroll
  for (int lanes = 1; lanes < kLanesInWarp; lanes *= 2) {
    share = join(share, T(__shfl_xor_sync(kWholeWarp, share, lanes * kLaneStep)));
  }
  if constexpr (kLanes > kLanesInWarp) {
    T* shares = reinterpret_cast<T*>(shared_memory) + row;
    __syncthreads();
    if (lane % kLanesInWarp == 0) shares[lane / kLanesInWarp * kRows] = share;
    __syncthreads();
    share = shares[0];
#pragma unroll
    for (int i = 1; i < kLanes / kLanesInWarp; ++i) share = join(share, shares[i * kRows]);
  }
  return share;
}

struct Piece {
  Epilogue<kVector> epilogue;
  AnchorValue anchor[kVector];

  __forceinline__ void fetch(const Arguments& a, const Row& offsets, Index row, Index column) {
    epilogue.fetch(a, offsets, column);
    read_anchor(a, row, column, anchor);
  }

  __forceinline__ void finish_block(const Arguments& a, Row row, Index column) const {
    constexpr int kSharers = greater(kBlockLanes, 1);
    const unsigned sharers = ((1u << kSharers) - 1) << threadIdx.x % 32 / kSharers * kSharers;
    epilogue.accumulate<kPhases - 1>(row, true, anchor);
    const auto join_block = [&](auto join, auto& total) {
#pragma unroll
      for (int lanes = 1; lanes < kSharers; lanes *= 2)
        total = join(total, decltype(join(total, total))(__shfl_xor_sync(sharers, total, lanes)));
    };
    for_each_total<kPhases - 1>(join_block, row);
    epilogue.finish(a, row, column, anchor);
    Epilogue<1> once;
    once.fetch(a, row, column);
    once.finish<true>(a, row, column, {}, threadIdx.x % kSharers == 0);
  }
};

extern "C" __global__ void __launch_bounds__(kThreads) fusible_kernel(const __grid_constant__ Arguments a) {
  constexpr int kStride = kLanes * kVector;
  const int in_block = kAcross ? threadIdx.x % kRows : threadIdx.x / kLanes;
  const int lane = kAcross ? threadIdx.x / kRows : threadIdx.x % kLanes;
  const Index own_row = Index(blockIdx.x) * kRows + in_block, columns = column_count(a);
  const Index row_index = lesser(own_row, row_count(a) - 1);
  Row row(a, 0, row_index);
  wait_for_kernel_ahead(a);

  // The start of a row stays in registers, and the rest is read again in each pass, kAtOnce pieces at a time. Pieces
  // past the end repeat the last one: without branches, the compiler can reuse one pass's arithmetic in the next.
  Piece held[kHeld] = {};
  if (columns > 0) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i)
      held[i].fetch(a, row, row_index, lesser(lane * kVector + i * kStride, columns - kVector));
  }
  const auto for_each_piece = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) visit(held[i], lane * kVector + i * kStride);
    if (columns <= kHeld * kStride) return;
#pragma unroll 1
    for (Index first = lane * kVector + kHeld * kStride; first < columns; first += kAtOnce * kStride) {
      Piece pieces[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        pieces[i].fetch(a, row, row_index, lesser(first + i * kStride, columns - kVector));
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) visit(pieces[i], first + i * kStride);
    }
  };

  unroll<kPhases - (kBlockLanes > 0)>([&](auto phase) {
    constexpr int kPhase = phase.kValue;
    for_each_piece([&](const Piece& piece, Index column) {
      piece.epilogue.accumulate<kPhase>(row, column < columns, piece.anchor);
    });
    for_each_total<kPhase>([&](auto join, auto& total) { total = join_lanes(total, in_block, lane, join); }, row);
  });
  if (row_index != own_row) return;
  if constexpr (kBlockLanes > 0) {
    return for_each_piece([&](const Piece& piece, Index column) {
      if (column < columns) piece.finish_block(a, row, column);
    });
  }
  for_each_piece([&](const Piece& piece, Index column) {
    if (column < columns) piece.epilogue.finish(a, row, column, piece.anchor);
  });
  if (lane == 0) {
    // Only loads that are the same along the row are used here, so the compiler drops the others.
    Epilogue<1> epilogue;
    epilogue.fetch(a, row, 0);
    epilogue.finish<true>(a, row, 0, {});
  }
}
