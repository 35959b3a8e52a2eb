// Runs a product's program on one warp's 16 rows of a tile, straight from the registers that hold the sums. A lane has
// two rows, and kVector adjacent columns of each in every piece. Edges are conditions on single loads and stores, and
// not branches, so that one warp can keep its scheduler busy.
//
// It is included once for each range of columns that has a program of its own. Needs Epilogue, place_tile, kVector,
// kAhead (how many pieces are loaded early), kHasEdge, kShifts, row_count, column_count, and:
//   kRowLength   of a row program, if a warp has several such rows side by side. Otherwise 0
//   kPartner     the distance to a column's partner, or 0. With two parts, that is where the second one starts

struct Strip {
  static constexpr int kLaneColumns = kGroup / 4;
  static constexpr int kPartPieces = 2 * kPartTiles / kVector, kPieces = kParts * kPartPieces;
  // Spans are done one after another. Each gets a pass for each phase, one for the partners, and one that stores.
  static constexpr int kSpanPieces = kRowLength > 0 ? greater(kRowLength, kGroup) / 4 / kVector : kPieces;
  static constexpr int kPasses = kPhases + (kPartner > 0) + 1;
  static constexpr int kVisits = kPasses * kPieces - (kPieces - kPartPieces);
  static constexpr int kRowLanes = kRowLength > 0 ? lesser(kRowLength / kLaneColumns, 4) : 4;
  using Piece = Epilogue<kVector>;
  using StripSums = float[kParts * kPartTiles][4];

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

  __forceinline__ static int piece_at(int visit) {
    return visit / (kPasses * kSpanPieces) * kSpanPieces + visit % kSpanPieces;
  }
  // In the first part.
  __forceinline__ Column column_of(int piece) const {
    const int element = piece % kPartPieces * kVector;
    return {left + int(threadIdx.x % 4) * kLaneColumns, element / kLaneColumns * kGroup + element % kLaneColumns};
  }
  __forceinline__ bool exists(int piece) const {
    return !kHasEdge || column_of(piece).further < int(column_count(a)) - column_of(piece).base;
  }
  __forceinline__ bool is_stored(int piece, int i) const {
    const bool is_own = !kShifts || column_of(piece).further >= first_own - column_of(piece).base;
    return top + 8 * i < int(row_count(a)) && exists(piece) && is_own;
  }

  // The compiler drops the loads that a pass has no use for.
  __forceinline__ void fetch(int visit) {
    if (visit >= kVisits) return;
    const int piece = piece_at(visit);
    Piece(&pair)[2] = pieces[visit % (kAhead + 1)];
    pair[0] = pair[1] = {};
    if (!exists(piece)) return;
    const Column column{column_of(piece).base, column_of(piece).further + piece / kPartPieces * kPartner};
    pair[0].fetch(a, rows[0], column);
    pair[1].fetch_below(a, rows[1], column, pair[0]);
  }

  __forceinline__ void fetch_first() {
#pragma unroll
    for (int visit = 0; visit < kAhead; ++visit) fetch(visit);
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

  // Element counts this lane's columns.
  __forceinline__ static float& sum_at(StripSums& sums, int i, int element) {
    return sums[element / 2][2 * i + element % 2];
  }
  __forceinline__ static int partner_of(int element) {
    constexpr int kDistance = kParts > 1 ? kPartPieces * kVector : greater(kPartner / 4, 1);
    return element / kDistance % 2 == 0 ? element + kDistance : element - kDistance;
  }

  // Calls visit(piece's number, row's number, piece, its sums), once `fetch_first` has been called.
  template <class Visit>
  __forceinline__ void run_pass(StripSums& sums, int span, int pass, Visit visit) {
#pragma unroll
    for (int step = 0; step < kSpanPieces; ++step) {
      const int number = (span * kPasses + pass) * kSpanPieces + step, piece = piece_at(number);
      if (number >= kVisits) break;
      // The compiler would move all of a pass's loads to its front, and spill where registers are scarce.
      constexpr bool kIsTight = kPhases > 0 ? kChains || kPieces > 12 : kPartTiles == 32;
      if (kIsTight && piece % 4 == 3) keep_order();
      fetch(number + kAhead);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        float values[kVector];
#pragma unroll
        for (int j = 0; j < kVector; ++j) values[j] = sum_at(sums, i, piece * kVector + j);
        visit(piece, i, pieces[number % (kAhead + 1)][i], values);
#pragma unroll
        for (int j = 0; j < kVector; ++j) sum_at(sums, i, piece * kVector + j) = values[j];
      }
    }
  }

  template <class Role>
  __forceinline__ void reduce(StripSums& sums, int span, Role& role) {
    unroll<kPhases>([&]<int Phase>(Number<Phase>) {
      run_pass(sums, span, Phase, [&](int number, int i, const Piece& piece, float (&values)[kVector]) {
        if constexpr (Phase == 0) piece.prepare(rows[i], values);
        piece.accumulate<Phase>(rows[i], exists(number), values);
      });
      const auto join_lanes = [&](auto join, auto& first, auto& second) {
#pragma unroll
        for (int lanes = 1; lanes < kRowLanes; lanes *= 2) {
          first = join(first, decltype(join(first, first))(__shfl_xor_sync(kWholeWarp, first, lanes)));
          second = join(second, decltype(join(first, first))(__shfl_xor_sync(kWholeWarp, second, lanes)));
        }
        if constexpr (kRowBlocks > 1) join_row_blocks(role.exchanges++, join, first, second);
      };
      for_each_total<Phase>(join_lanes, rows[0], rows[1]);
    });
  }

  template <class Role>
  __forceinline__ void finish(StripSums& sums, Role& role) {
#pragma unroll
    for (int span = 0; span < kPieces / kSpanPieces; ++span) {
      rows[0].reset_totals(), rows[1].reset_totals();
      reduce(sums, span, role);
      if constexpr (kPartner > 0) {
        run_pass(sums, span, kPhases,
                 [&](int, int i, const Piece& piece, float (&values)[kVector]) { piece.expose(rows[i], values); });
      }
      run_pass(sums, span, kPasses - 1, [&](int number, int i, const Piece& piece, float (&values)[kVector]) {
        float partners[kVector] = {};
#pragma unroll
        for (int j = 0; j < (kPartner > 0 ? kVector : 0); ++j)
          partners[j] = sum_at(sums, i, partner_of(number * kVector + j));
        piece.finish(a, rows[i], column_of(number), values, is_stored(number, i), partners);
        if (kPhases > 0 && number % kSpanPieces == 0) {
          const bool starts_row = threadIdx.x % kRowLanes == 0 && (kRowLength > 0 || left == 0);
          Epilogue<1> once;
          if (exists(number)) once.fetch(a, rows[i], column_of(number));
          once.finish<true>(a, rows[i], column_of(number), {}, starts_row && is_stored(number, i));
        }
      });
    }
  }
};
