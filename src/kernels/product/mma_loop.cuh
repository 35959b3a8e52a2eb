// The main loop on `cp.async` and `mma.sync`, for sm_80 and later. Eight warps, kColumnWarps abreast, all load and
// multiply.

constexpr int kThreads = 256;
constexpr int kSumWarps = 8;
constexpr int kRowWarps = kSumWarps / kColumnWarps;
constexpr int kRowTiles = kTileM / kRowWarps / 16;
constexpr int kPartTiles = kPartRows / kColumnWarps / 8;
// Only Ada's cores need it here: later chips keep more bits, or widen these operands first.
constexpr bool kAddsApart = kPromotes && __CUDA_ARCH__ == 890;
using Sums = float[kRowTiles][kParts * kPartTiles][4];

__forceinline__ int first_row() { return threadIdx.x / 32 % kRowWarps * (16 * kRowTiles); }
__forceinline__ int first_column() { return threadIdx.x / 32 / kRowWarps % kColumnWarps * (8 * kPartTiles); }

// Odd rows swap their two chunks, so that neighbouring rows are read from different banks.
__forceinline__ int stage_offset(int row, int byte) { return row * kStageRowBytes + (byte ^ (row % 2 * kChunkBytes)); }

// Tensor cores would cut float32 down to TF32, and not round it.
__forceinline__ uint4 rounded(uint4 words) {
  const auto round = [](unsigned word) { return kOperand == kTf32 ? operand_word(__uint_as_float(word)) : word; };
  return {round(words.x), round(words.y), round(words.z), round(words.w)};
}

struct Worker {
  static constexpr bool kLoads = true, kSums = true;

  __forceinline__ void wait_for_other_loaders() const { __syncthreads(); }

  template <class A>
  __forceinline__ static void request(int stage, const A& a, const Rows& b, int first_k, int depth) {
    constexpr int kRowsAtOnce = kThreads / 8;
    const int byte = threadIdx.x % 8 * 16;
    const int present = min(max(A::elements_from(first_k, depth) * kOperandBytes - byte, 0), 16);
    const int k = first_k + (present > 0 ? byte / kOperandBytes : 0);
#pragma unroll
    for (int base = 0; base < kTileM + kTileN; base += kRowsAtOnce) {
      const int row = base + threadIdx.x / 8, b_row = row - kTileM;
      if (base + kRowsAtOnce > kTileM + kTileN && row >= kTileM + kTileN) continue;
      const char* from =
          base < kTileM
              ? a.address_of(row, k)
              : b.address_at(b.first_of(b_row / kPartRows) + shuffled_column(b_row % kPartRows), A::k_in_b(k));
      const bool is_pad = A::kAreWindows && base < kTileM && from == nullptr;
      copy_async<16>(shared_address(shared_memory) + stage * kStageBytes + stage_offset(row, byte),
                     is_pad ? b.start : from, is_pad ? 0 : present);
    }
  }

  __forceinline__ static void multiply_stage(Sums& sums, int stage) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int chunk = 0; chunk < kStageRowBytes; chunk += kChunkBytes) {
      const char* own = shared_memory + stage * kStageBytes + stage_offset(lane / 4, chunk + lane % 4 * 16);
      const auto chunk_at = [&](int row) { return *reinterpret_cast<const uint4*>(own + row * kStageRowBytes); };
      Fragment a[kRowTiles];
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i) {
        a[i] = interleave(rounded(chunk_at(first_row() + 16 * i)), rounded(chunk_at(first_row() + 16 * i + 8)));
      }
#pragma unroll
      for (int j = 0; j < kParts * kPartTiles; ++j) {
        const uint4 b = chunk_at(kTileM + j / kPartTiles * kPartRows + first_column() + j % kPartTiles * 8);
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i) {
          float part[4] = {};
          float (&target)[4] = kAddsApart ? part : sums[i][j];
          ::multiply(target, target, a[i], b);
#pragma unroll
          for (int k = 0; k < (kAddsApart ? 4 : 0); ++k) sums[i][j][k] += part[k];
        }
      }
    }
  }

  __forceinline__ bool takes_tile(int) const { return true; }

  __forceinline__ void multiply(Sums& sums, const auto& a, const Rows& b, int, int depth) const {
    const int blocks = ceil_div(depth, kBlockDepth);
    const auto request_block = [&](int block) {
      if (block < blocks) request(block % kStages, a, b, block * kBlockDepth, depth);
      commit_copies();
    };
    __syncthreads();
#pragma unroll
    for (int block = 0; block < kStages - 1; ++block) request_block(block);
#pragma unroll 1
    for (int block = 0; block < blocks; ++block) {
      wait_for_copies<kStages - 2>();
      __syncthreads();
      request_block(block + kStages - 1);
      multiply_stage(sums, block % kStages);
    }
  }
};

__forceinline__ bool join_splits(Sums&) { return true; }
template <class... Any>
void join_row_blocks(Any...);
__forceinline__ void sync_sum_warps() { __syncthreads(); }

__forceinline__ void prepare_pipeline(const TensorMaps&) {}

template <class Body>
__forceinline__ void run_roles(Body&& body) {
  Worker worker;
  body(worker);
}
