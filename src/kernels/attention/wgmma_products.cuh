// Attention's two products on `wgmma`. A warpgroup waits for each; the others on its multiprocessor fill the gaps.

constexpr int kDepthSteps = ceil_div(kDepth, 16);

// Blocks of 128 bytes of each row, one after another.
template <int Rows, int RowBytes>
struct Swizzled {
  static constexpr int kRows = Rows, kRowBytes = RowBytes, kBlockBytes = Rows * 128;
  static constexpr int kBytes = ceil_div(RowBytes, 128) * kBlockBytes;
  __forceinline__ static int offset(unsigned row, unsigned byte) {
    return byte / 128 * kBlockBytes + row * 128 + (byte % 128 ^ row % 8 * 16);
  }
};

using QueryLayout = Swizzled<kBlockQueries, 32 * kDepthSteps>;
using KeyLayout = Swizzled<kKeys, 32 * kDepthSteps>;
using ValueLayout = Swizzled<kKeys, kValueBytes>;

__forceinline__ void publish_tiles() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
}

__forceinline__ void multiply_keys(Scores& scores, const char* queries, const char* keys) {
  const int group = __shfl_sync(kWholeWarp, threadIdx.x / 128, 0);
  const Bits64 a = describe(shared_address(queries) + group * 64 * 128), b = describe(shared_address(keys));
  begin_wgmma();
  unroll<kDepthSteps>([&](auto step) {
    constexpr int kByte = 32 * step.kValue;
    wgmma<(kByte > 0)>(scores[0], a + QueryLayout::offset(0, kByte) / 16, b + KeyLayout::offset(0, kByte) / 16);
  });
  commit_wgmma();
  wait_for_wgmma<0>();
  pin(scores[0]);
}

__forceinline__ void multiply_values(Results& results, const Scores& weights, const char* values) {
  uint4 rows[kKeys / 16];
#pragma unroll
  for (int j = 0; j < kKeys / 16; ++j) {
    rows[j] = as_first_operand(weights[0][2 * j], weights[0][2 * j + 1]);
    asm volatile("" : "+r"(rows[j].x), "+r"(rows[j].y), "+r"(rows[j].z), "+r"(rows[j].w));
  }
  const Bits64 b = describe(shared_address(values), ValueLayout::kBlockBytes);
  pin(results[0]);
  begin_wgmma();
#pragma unroll
  for (int j = 0; j < kKeys / 16; ++j) wgmma(results[0], rows[j], b + ValueLayout::offset(16 * j, 0) / 16);
  commit_wgmma();
  wait_for_wgmma<0>();
  pin(results[0]);
}
