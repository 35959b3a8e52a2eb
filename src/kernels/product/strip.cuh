// Runs a product's program on one warp's 16 rows of a tile, straight from the registers that hold the sums. A lane has
// two rows, and kVector adjacent columns of each in every piece. Edges are conditions on single loads and stores, and
// not branches, so that one warp can keep its scheduler busy.
// Needs Epilogue, kVector, kAhead (how many pieces are loaded early), kHasEdge, kShifts, row_count and column_count.

// With kShifts the last tile of a row of tiles moves left, and repeats some columns, so that no load has to ask
// whether it is past the edge. kHasEdge is for where that cannot be done.
__forceinline__ int place_tile(const Arguments& a, int left) {
  return kShifts ? min(left, int(column_count(a)) - kTileN) : left;
}

struct Strip {
  static constexpr int kGroupPieces = kGroup / 4 / kVector;
  static constexpr int kPieces = kPartTiles * 8 / kGroup * kGroupPieces;
  using Piece = Epilogue<kVector>;

  const Arguments& a;
  int top, left;
  int first_own;  // Columns before it are another tile's.
  Row rows[2];
  Piece pieces[kAhead + 1][2];

  __forceinline__ Strip(const Arguments& arguments, int batch, int first_row, int tile_left)
      : a(arguments),
        top(first_row + threadIdx.x % 32 / 4),
        left(place_tile(a, tile_left) + first_column()),
        first_own(tile_left) {
#pragma unroll
    for (int i = 0; i < 2; ++i) rows[i] = Row(a, batch, min(top + 8 * i, int(row_count(a)) - 1));
  }

  __forceinline__ Column column_of(int piece) const {
    return {left + int(threadIdx.x % 4) * (kGroup / 4), piece / kGroupPieces * kGroup + piece % kGroupPieces * kVector};
  }
  __forceinline__ bool exists(int piece) const {
    return !kHasEdge || column_of(piece).further < int(column_count(a)) - column_of(piece).base;
  }

  __forceinline__ void fetch(int piece) {
    if (piece >= kPieces) return;
    Piece(&pair)[2] = pieces[piece % (kAhead + 1)];
    pair[0] = pair[1] = {};
    if (!exists(piece)) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) pair[i].fetch(a, rows[i], column_of(piece));
  }

  __forceinline__ void fetch_first() {
#pragma unroll
    for (int piece = 0; piece < kAhead; ++piece) fetch(piece);
  }

  // Before the main loop, which leaves the loads time to come from DRAM.
  __forceinline__ void start() {
    fetch_first();
    prefetch();
  }

  __forceinline__ void prefetch() const {
#pragma unroll
    for (const Row& row : rows) {
      for_each_load(row, [&]<class A>(A, Index offset) {
        constexpr int kLine = 128 / sizeof(typename A::Stored);
#pragma unroll
        for (int first = 0; first < (A::kConstant || A::kRepeats ? 0 : 8 * kPartTiles); first += 4 * kLine) {
          const int column =
              min(left + min(first + int(threadIdx.x % 4) * kLine, 8 * kPartTiles - 1), int(column_count(a)) - 1);
          asm volatile("prefetch.global.L2 [%0];" ::"l"(start_of<A>(a) + offset + A::column(a, column)));
        }
      });
    }
  }

  // Calls visit(piece's number, row's number, piece, its sums), once `fetch_first` has been called.
  template <class Visit>
  __forceinline__ void for_each_piece(float (&sums)[kPartTiles][4], Visit visit) {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      // The compiler would move all of a pass's loads to its front, and a chain has no registers to spare for that.
      if (kChains && kPhases > 0 && piece % 4 == 3) __syncwarp();
      fetch(piece + kAhead);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const auto sum_at = [&](int j) -> float& {
          return sums[(piece * kVector + j) / 2][2 * i + (piece * kVector + j) % 2];
        };
        float values[kVector];
#pragma unroll
        for (int j = 0; j < kVector; ++j) values[j] = sum_at(j);
        visit(piece, i, pieces[piece % (kAhead + 1)][i], values);
#pragma unroll
        for (int j = 0; j < kVector; ++j) sum_at(j) = values[j];
      }
    }
  }

  // A row program needs the whole row in the tile. Four lanes then have it.
  __forceinline__ void finish(float (&sums)[kPartTiles][4]) {
    unroll<kPhases>([&](auto phase) {
      constexpr int kPhase = phase.kValue;
      for_each_piece(sums, [&](int number, int i, const Piece& piece, float (&values)[kVector]) {
        if constexpr (kPhase == 0) piece.prepare(rows[i], values);
        piece.accumulate<kPhase>(rows[i], exists(number), values);
      });
      fetch_first();
#pragma unroll
      for (Row& row : rows) {
        for_each_total<kPhase>(row, [](auto& total, auto join) {
          total = join(total, __shfl_xor_sync(kWholeWarp, total, 1));
          total = join(total, __shfl_xor_sync(kWholeWarp, total, 2));
        });
      }
    });
    for_each_piece(sums, [&](int number, int i, const Piece& piece, float (&values)[kVector]) {
      const Column column = column_of(number);
      const bool is_own = !kShifts || column.further >= first_own - column.base;
      piece.finish(a, rows[i], column, values, top + 8 * i < int(row_count(a)) && exists(number) && is_own);
    });
  }
};
