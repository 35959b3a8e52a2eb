// A softmax that runs along with the keys, kKeys at a time, for one warp's 16 queries. Scores and weights never leave
// the registers. Needs kKeys, kValues, kCausal, kZeroesMaskedRows, query_count, key_count, causal_offset, Epilogue,
// Score, and kScoreScale, a positive factor that `Score` leaves out.

constexpr int kKeyTiles = kKeys / 8;
constexpr int kValueTiles = ceil_div(kValues, 16) * 2;
// That make up the first operand of one multiplication.
constexpr int kTilesAtOnce = 4 / kOperandBytes;
constexpr float kPowerScale = 1.44269504f * kScoreScale;

using Scores = float[kKeyTiles][4];
using Weights = uint4[kKeyTiles / kTilesAtOnce];
using Results = float[kValueTiles][4];

__forceinline__ float minus_infinity() { return __uint_as_float(0xff800000); }

__forceinline__ int keys_visible_to(const Arguments& a, int query) {
  return kCausal ? greater(lesser(query + causal_offset(a) + 1, key_count(a)), 0) : key_count(a);
}

__forceinline__ float weight_of(float score, float shift = 0) {
  if constexpr (kExact) return expf(score * kScoreScale);
  float power = fmaf(score, kPowerScale, -shift);
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
}

// What weights are relative to.
__forceinline__ float base_of(float peak) { return peak == minus_infinity() ? 0 : peak; }

__forceinline__ float inverse_of_total(const Arguments& a, float total) {
  return total == 0 && (kZeroesMaskedRows || key_count(a) == 0) ? 0 : 1 / total;
}

// A lane has two queries. Query i has the elements 2 * i and 2 * i + 1 of each tile.
//
// Weights are relative to a query's peak, which is an earlier score and not always the largest. Finding the largest
// costs as much as all the rest, so it is done only when the weights have grown too large.
struct Softmax {
  // Weights of 32 bits have no room beside the scores, which a second try needs.
  static constexpr bool kMayLag = kOperandBytes == 2 && !kExact;
  static constexpr float kLargestSum = 1024;
  // Up to here, the rounding of a shift moves weights by less than their own rounding.
  static constexpr float kLargestShift = 1024;

  int top;  // The warp's first query.
  Score programs[2];
  float peaks[2], shifts[2], totals[2];
  bool has_shifts;

  __forceinline__ int query(int i) const { return top + 8 * i + threadIdx.x % 32 / 4; }

  __forceinline__ void start(const Arguments& a, Index head, int first_query) {
    top = first_query;
    has_shifts = false;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      programs[i] = Score(a, head, min(query(i), int(query_count(a)) - 1));
      peaks[i] = minus_infinity();
      shifts[i] = totals[i] = 0;
    }
  }

  template <bool AtEdge>
  __forceinline__ void run_programs(const Arguments& a, int first_key, Scores& scores) const {
#pragma unroll
    for (int j = 0; j < 4 * kKeyTiles; ++j) {
      const int key = first_key + j / 4 * 8 + threadIdx.x % 4 * 2 + j % 2, i = j / 2 % 2;
      float& value = scores[j / 4][j % 4];
      value = programs[i](a, AtEdge ? min(key, int(key_count(a)) - 1) : key, value);
      if (AtEdge && key >= keys_visible_to(a, query(i))) value = minus_infinity();
    }
  }

  // Returns what the weights are now relative to.
  __forceinline__ float move_peak(int i, float peak, Results& results) {
    const float base = base_of(peak);
    const float shrink = weight_of(peaks[i] - base);
    peaks[i] = peak;
    totals[i] *= shrink;
#pragma unroll
    for (int j = 0; j < 2 * kValueTiles; ++j) results[j / 2][2 * i + j % 2] *= shrink;
    return base;
  }

  // Returns whether the new shift can serve for later keys too.
  __forceinline__ bool raise_peak(int i, Scores& scores, Results& results) {
    float peak = peaks[i];
#pragma unroll
    for (int j = 0; j < kKeyTiles; ++j) peak = fmaxf(peak, fmaxf(scores[j][2 * i], scores[j][2 * i + 1]));
    peak = fmaxf(peak, __shfl_xor_sync(kWholeWarp, peak, 1));
    peak = fmaxf(peak, __shfl_xor_sync(kWholeWarp, peak, 2));
    const float base = move_peak(i, peak, results);
    shifts[i] = base * kPowerScale;
    if (kMayLag && __all_sync(kWholeWarp, fabsf(shifts[i]) <= kLargestShift))
      return __all_sync(kWholeWarp, peak != minus_infinity());
#pragma unroll
    for (int j = 0; j < 2 * kKeyTiles; ++j) scores[j / 2][2 * i + j % 2] -= base;
    shifts[i] = 0;
    return false;
  }

  __forceinline__ void weigh(const Arguments& a, int first_key, Scores& scores, Results& results, Weights& weights) {
    if (first_key + kKeys <= keys_visible_to(a, top))
      run_programs<false>(a, first_key, scores);
    else
      run_programs<true>(a, first_key, scores);
    float sums[2];
    for (bool lags = kMayLag && has_shifts;; lags = false) {
      if (!lags) has_shifts = raise_peak(0, scores, results) & raise_peak(1, scores, results);
      sums[0] = sums[1] = -0.0f;
#pragma unroll
      for (int j = 0; j < kKeyTiles; j += kTilesAtOnce) {
        float own[kTilesAtOnce][4];
#pragma unroll
        for (int k = 0; k < 4 * kTilesAtOnce; ++k)
          sums[k / 2 % 2] += own[k / 4][k % 4] = weight_of(scores[j + k / 4][k % 4], shifts[k / 2 % 2]);
        weights[j / kTilesAtOnce] = as_first_operand(own[0], own[kTilesAtOnce - 1]);
      }
      if (!lags || __all_sync(kWholeWarp, sums[0] + sums[1] <= kLargestSum)) break;
    }
    totals[0] += sums[0], totals[1] += sums[1];
  }

  // Four lanes trade their pairs of four tiles, so that each can store one tile's 8 columns at once.
  __forceinline__ static void gather_columns(float (&values)[8]) {
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        if (j / 2 & bit) continue;
        const bool is_upper = threadIdx.x & bit;
        float &low = values[j], &high = values[j + 2 * bit];
        const float received = __shfl_xor_sync(kWholeWarp, is_upper ? low : high, bit);
        low = is_upper ? received : low, high = is_upper ? high : received;
      }
    }
  }

  __forceinline__ float total(int i) const {
    const float of_pair = totals[i] + __shfl_xor_sync(kWholeWarp, totals[i], 1);
    return of_pair + __shfl_xor_sync(kWholeWarp, of_pair, 2);
  }

  __forceinline__ void finish(const Arguments& a, Index head, const Results& results) {
    constexpr int kVector = kValues % 32 == 0 ? 8 : 2 - kValues % 2;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float share = inverse_of_total(a, total(i));
      const Row row(a, head, min(query(i), int(query_count(a)) - 1));
#pragma unroll
      for (int j = 0; j < 2 * kValueTiles; j += kVector) {
        const int column = j / 2 * 8 + threadIdx.x % 4 * (kVector == 8 ? 8 : 2) + j % 2;
        if (kVector < 8 && column >= kValues) continue;
        float values[kVector];
#pragma unroll
        for (int k = j; k < j + kVector; ++k) values[k - j] = results[k / 2][2 * i + k % 2] * share;
        if constexpr (kVector == 8) gather_columns(reinterpret_cast<float (&)[8]>(values));
        Epilogue<kVector> epilogue;
        epilogue.fetch(a, row, column);
        epilogue.finish(a, row, column, values, query(i) < int(query_count(a)));
      }
    }
  }
};
