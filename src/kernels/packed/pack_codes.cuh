// Writes the records of record.cuh, one lane's part for each thread. Needs kThreads, kColumns and kDepth.

constexpr int kTiles = ceil_div(kColumns, kRecordColumns);

// 0 past the edges.
template <class A>
__forceinline__ float weight_part(const Arguments& a, int column, int depth) {
  return column < kColumns && depth < kDepth ? float(load_at<A>(a, A::offset(a, column, depth))) : 0;
}

__forceinline__ unsigned code_bits(float code, float scale, int pair) {
  if (kIsInt4) return unsigned(int(code) + 8) << 4 * pair;
  // A stored scale has no sign, and bfloat16 does not read it as 0.
  const unsigned bits = E2M1::from(scale == 0 ? 0 : scale < 0 ? -code : code).bits;
  return (bits & 7) << magnitude_place(pair) | bits >> 3 << sign_place(pair);
}

extern "C" __global__ void __launch_bounds__(kThreads) fusible_kernel(const __grid_constant__ Arguments a) {
  wait_for_kernel_ahead(a);
  const Index record = Index(blockIdx.x) * (kThreads / 32) + threadIdx.x / 32;
  if (record >= kTiles * ceil_div(kDepth, kRecordDepth)) return;
  const int lane = threadIdx.x % 32;
  const int column = record % kTiles * kRecordColumns + lane / 4,
            depth = record / kTiles * kRecordDepth + lane % 4 * 32;
  unsigned* words = reinterpret_cast<unsigned*>(start_of<Store<0>>(a) + record * kRecordBytes);
#pragma unroll 1
  for (int s = 0; s < 8; ++s) {
    unsigned word = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int pair = i / 2, n = column + pair % 2 * 8, k = depth + 4 * s + pair / 2 * 2 + i % 2;
      word |= code_bits(weight_part<Input<0>>(a, n, k), weight_part<Input<1>>(a, n, k), pair) << i % 2 * 16;
    }
    words[s / 4 * 128 + lane * 4 + s % 4] = word;
  }
  const auto scale = [&](int i) { return weight_part<Input<1>>(a, column + i % 2 * 8, depth + i / 2 * 16); };
  unsigned scales = kIsInt4 ? operand_word(scale(0), scale(1)) : 0;
  for (int i = 0; i < (kIsInt4 ? 0 : 4); ++i) scales |= (convert<Half>(scale(i) * kSumFactor).bits >> 7 & 255) << 8 * i;
  words[kScalesAt / 4 + lane] = scales;
}
