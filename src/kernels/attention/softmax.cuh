// A softmax that runs along with the keys. Needs kScoreScale, a positive factor that `Score` leaves out,
// kZeroesMaskedRows, query_count, key_count, Score and Epilogue.

__forceinline__ float minus_infinity() { return __uint_as_float(0xff800000); }

// The difference comes first: a mask's lowest float would overflow if it were scaled.
__forceinline__ float exp_of_difference(float a, float b) {
  if constexpr (kExact) return expf((a - b) * kScoreScale);
  float power = (a - b) * (1.44269504f * kScoreScale);
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
}

// One query, as one of the four lanes that share it sees it. It has columns 2 * half and 2 * half + 1 of each tile.
struct Query {
  Score score;
  int visible;  // How many keys it sees.
  float peak = minus_infinity(), total = 0;

  template <bool AtEdge>
  __forceinline__ void weigh(const Arguments& a, int half, int first_key, float (&scores)[kKeyTiles][4],
                             float (&results)[kValueTiles][4]) {
    float new_peak = peak;
#pragma unroll
    for (int j = 0; j < 2 * kKeyTiles; ++j) {
      const int key = first_key + j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2;
      float& value = scores[j / 2][2 * half + j % 2];
      value = score(a, AtEdge ? min(key, int(key_count(a)) - 1) : key, value);
      if (AtEdge && key >= visible) value = minus_infinity();
      new_peak = fmaxf(new_peak, value);
    }
    new_peak = fmaxf(new_peak, __shfl_xor_sync(kWholeWarp, new_peak, 1));
    new_peak = fmaxf(new_peak, __shfl_xor_sync(kWholeWarp, new_peak, 2));
    const float base = new_peak == minus_infinity() ? 0 : new_peak;
    const float shrink = exp_of_difference(peak, base);
    peak = new_peak;
    total *= shrink;
#pragma unroll
    for (int j = 0; j < 2 * kKeyTiles; ++j) {
      float& value = scores[j / 2][2 * half + j % 2];
      value = exp_of_difference(value, base);
      total += value;
    }
#pragma unroll
    for (int j = 0; j < 2 * kValueTiles; ++j) results[j / 2][2 * half + j % 2] *= shrink;
  }

  __forceinline__ void finish(const Arguments& a, int half, Index head, int query,
                              const float (&results)[kValueTiles][4]) {
    constexpr int kVector = 2 - kValues % 2;
    total += __shfl_xor_sync(kWholeWarp, total, 1);
    total += __shfl_xor_sync(kWholeWarp, total, 2);
    if (query >= query_count(a)) return;
    const float share = total == 0 && (kZeroesMaskedRows || key_count(a) == 0) ? 0 : 1 / total;
    const Row row(a, head, query);
#pragma unroll
    for (int j = 0; j < 2 * kValueTiles; j += kVector) {
      const int column = j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2;
      if (column >= kValues) continue;
      float values[kVector];
#pragma unroll
      for (int i = 0; i < kVector; ++i) values[i] = results[j / 2][2 * half + j % 2 + i] * share;
      Epilogue<kVector> epilogue;
      epilogue.fetch(a, row, column);
      epilogue.finish(a, row, column, values);
    }
  }
};
