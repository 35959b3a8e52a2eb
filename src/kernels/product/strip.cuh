// Runs a product's program on one warp's 16 rows of a tile, straight from the registers that hold the sums. A lane has
// two rows, and kVector adjacent columns of each in every piece. There is no branch: loads past an edge are clamped and
// stores have a condition, so that one warp can keep its scheduler busy.
// Needs Epilogue, kVector, kAhead (how many pieces are loaded early), kHasEdge, row_count and column_count.

struct Strip {
  static constexpr int kGroupPieces = kGroup / 4 / kVector;
  static constexpr int kPieces = kPartTiles * 8 / kGroup * kGroupPieces;
  using Piece = Epilogue<kVector>;

  const Arguments& a;
  int top, left;
  Row rows[2];
  Piece pieces[kAhead + 1][2];

  __forceinline__ Strip(const Arguments& arguments, int batch, int first_row, int first_column)
      : a(arguments), top(first_row + threadIdx.x % 32 / 4), left(first_column) {
#pragma unroll
    for (int i = 0; i < 2; ++i) rows[i] = Row(a, batch, min(top + 8 * i, int(row_count(a)) - 1));
  }

  __forceinline__ Index column_of(int piece) const {
    return Index(left + threadIdx.x % 4 * (kGroup / 4)) +
           (piece / kGroupPieces * kGroup + piece % kGroupPieces * kVector);
  }
  __forceinline__ bool exists(int piece) const { return !kHasEdge || column_of(piece) < column_count(a); }

  __forceinline__ void fetch(int piece) {
    if (piece >= kPieces) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) pieces[piece % (kAhead + 1)][i].fetch(a, rows[i], exists(piece) ? column_of(piece) : 0);
  }

  __forceinline__ void fetch_first() {
#pragma unroll
    for (int piece = 0; piece < kAhead; ++piece) fetch(piece);
  }

  // Before the main loop, which leaves the loads time to come from DRAM.
  __forceinline__ void start() {
    fetch_first();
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
      piece.finish(a, rows[i], column_of(number), values, top + 8 * i < row_count(a) && exists(number));
    });
  }
};
