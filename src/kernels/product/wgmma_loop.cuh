// The main loop on the copy engine and `wgmma`, for sm_90a. One thread loads; each further warpgroup multiplies 64
// rows. Stages run on across tiles, so the next tile loads during an epilogue. Needs wgmma(), generated for kTileN.
// With kTakesTurns, two warpgroups take turns at tiles of 64 rows, so that one multiplies while the other finishes.

constexpr int kConsumers = kTakesTurns ? 2 : kTileM / 64;
constexpr int kThreads = 128 * (kConsumers + 1);
constexpr int kSumWarps = kTileM / 16;
constexpr int kRowTiles = 1;
constexpr int kPartTiles = kPartRows / 8;
constexpr int kHeldBlockBytes = (kChains ? kTileM : kTileN) * kStageRowBytes;
constexpr int kBarriersAt = kStages * kStageBytes + kHeldBlocks * kHeldBlockBytes;
constexpr int kPipelineBytes = kBarriersAt + 256;
constexpr int kBlockDepth = kStageRowBytes / kOperandBytes;
using Sums = float[1][kTileN / 8][4];

__forceinline__ int first_row() { return threadIdx.x / 32 % kSumWarps * 16; }
__forceinline__ int first_column() { return 0; }
__forceinline__ char* spare_memory() { return shared_memory + kPipelineBytes; }

__forceinline__ Barrier barrier_at(int index) { return {shared_address(shared_memory) + kBarriersAt + 8 * index}; }
__forceinline__ Barrier turn_of(int group) { return barrier_at(2 * kStages + group); }
__forceinline__ Barrier held_block_full(int block) { return barrier_at(2 * kStages + 2 + block); }
__forceinline__ Barrier shares_arrived(int warp) { return barrier_at(2 * kStages + warp); }
static_assert(2 * kStages + greater(2 + kHeldBlocks, kSumWarps) <= 32);

__forceinline__ unsigned held_block(int block) {
  return shared_address(shared_memory) + kStages * kStageBytes + block * kHeldBlockBytes;
}

struct Stage {
  int index = 0;
  unsigned parity = 0;

  __forceinline__ unsigned tiles() const { return shared_address(shared_memory) + index * kStageBytes; }
  __forceinline__ Barrier full() const { return barrier_at(2 * index); }
  __forceinline__ Barrier empty() const { return barrier_at(2 * index + 1); }
  __forceinline__ void release() const {
    const unsigned lane = threadIdx.x % 32;
    if (kShared == 0 && lane == 0) empty().arrive();
    if (kShared != 0 && lane < 2) empty().arrive_in_block(lane);
  }
  __forceinline__ void skip(unsigned count) {
    parity ^= (index + count) / kStages % 2;
    index = (index + count) % kStages;
  }
  __forceinline__ void advance() {
    if (++index == kStages) index = 0, parity ^= 1;
  }
};

struct Producer {
  static constexpr bool kLoads = true, kSums = false;
  Stage stage;

  // The copy engine is about to read what plain stores wrote.
  __forceinline__ void wait_for_other_loaders() const { asm volatile("fence.proxy.async.global;" ::: "memory"); }

  __forceinline__ bool takes_tile(int) const { return true; }

#define FUSIBLE_COPY(rank, multicast, coordinates)                                                           \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes" multicast \
               " [%0], [%1, " coordinates ::"r"(to + first * kStageRowBytes),                                \
               "l"(rows.map), "r"(done.address), "r"(k), "r"(row), "r"(rows.matrix), "h"(short(0b11))        \
               : "memory")

  // A map that shuffles has the rows of a group as three axes.
  template <int RowCount, bool Shared, bool Shuffles = false>
  __forceinline__ static void copy(unsigned to, Barrier done, const Rows& rows, int part, int k) {
    const int first = Shared ? blockIdx.x % 2 * (RowCount / 2) : 0;
    const int row = (rows.first_of(part) + first) / (Shuffles ? kGroup : 1);
    if constexpr (!Shuffles && !Shared) FUSIBLE_COPY("3d", "", "{%3, %4, %5}], [%2];");
    if constexpr (!Shuffles && Shared) FUSIBLE_COPY("3d", ".multicast::cluster", "{%3, %4, %5}], [%2], %6;");
    if constexpr (Shuffles && !Shared) FUSIBLE_COPY("5d", "", "{%3, 0, 0, 0, %4}], [%2];");
    if constexpr (Shuffles && Shared) FUSIBLE_COPY("5d", ".multicast::cluster", "{%3, 0, 0, 0, %4}], [%2], %6;");
  }

  // A block must not leave while the other can still release its stages.
  __forceinline__ void finish() {
    for (int i = 0; i < (kShared != 0 ? kStages : 0); ++i, stage.advance()) stage.empty().wait(stage.parity ^ 1);
  }

  __forceinline__ static void hold(const Rows& b) {
    for (int block = 0; block < kHeldBlocks; ++block) {
      held_block_full(block).arrive_and_expect(kHeldBlockBytes);
      copy<kTileN, false, (kGroup > 8)>(held_block(block), held_block_full(block), b, 0, block * kBlockDepth);
    }
  }

  __forceinline__ void multiply(Sums&, const Rows& a, const Rows& b, int first_k, int depth) {
#pragma unroll 1
    for (int k = first_k; k < first_k + depth; k += kBlockDepth, stage.advance()) {
      stage.empty().wait(stage.parity ^ 1);
      stage.full().arrive_and_expect(kStageBytes);
      copy<kTileM, kSharesA>(stage.tiles(), stage.full(), a, 0, k);
#pragma unroll
      for (int part = 0; part < (kHoldsB ? 0 : kParts); ++part) {
        copy<kPartRows, kSharesB, (kGroup > 8)>(stage.tiles() + (kTileM + part * kPartRows) * kStageRowBytes,
                                                stage.full(), b, part, k);
      }
    }
  }
};

struct Consumer {
  static constexpr bool kLoads = false, kSums = true;
  Stage stage;
  unsigned tiles_seen = 0;
  int group = __shfl_sync(kWholeWarp, threadIdx.x / 128, 0);

  __forceinline__ bool takes_tile(int depth) {
    if (!kTakesTurns || tiles_seen++ % 2 == group) return true;
    stage.skip(ceil_div(depth, kBlockDepth));
    return false;
  }

  __forceinline__ void multiply(Sums& sums, const Rows&, const Rows&, int, int depth) {
    // A stage's parity would also pass for the other group's use of it.
    if (kTakesTurns && tiles_seen > 1) turn_of(group).wait((tiles_seen - 2) / 2 % 2);
    Stage previous;
    pin(sums[0]);
#pragma unroll 1
    for (int k = 0; k < depth; k += kBlockDepth, stage.advance()) {
      if (kHoldsB && tiles_seen <= 2) held_block_full(k / kBlockDepth).wait(0);
      stage.full().wait(stage.parity);
      const Bits64 a = describe(stage.tiles() + (kTakesTurns ? 0 : group * 64 * kStageRowBytes));
      const Bits64 b = describe(kHoldsB ? held_block(k / kBlockDepth) : stage.tiles() + kTileM * kStageRowBytes);
      begin_wgmma();
#pragma unroll
      for (int i = 0; i < 4; ++i) wgmma(sums[0], a + 2 * i, b + 2 * i);
      commit_wgmma();
      wait_for_wgmma<1>();
      if (k > 0) previous.release();
      previous = stage;
    }
    if (kTakesTurns && threadIdx.x % 32 == 0) turn_of(1 - group).arrive();
    wait_for_wgmma<0>();
    pin(sums[0]);
    if (depth > 0) previous.release();
  }
};

__forceinline__ void prepare_pipeline(const TensorMaps& maps) {
  if (const int index = threadIdx.x; index < 2 * kStages + (kTakesTurns || kChains ? 2 + kHeldBlocks : 0)) {
    const bool is_empty = index < 2 * kStages && index % 2 == 1, is_turn = index / 2 == kStages;
    barrier_at(index).init(is_empty ? kSumWarps * (kShared != 0 ? 2 : 1) : is_turn ? kSumWarps : 1);
    asm volatile("fence.proxy.async;" ::: "memory");
  }
  if (threadIdx.x == 32) asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1];" ::"l"(&maps.a), "l"(&maps.b));
  if (kSplits > 1 && threadIdx.x / 32 == 2 && threadIdx.x % 32 < kSumWarps) shares_arrived(threadIdx.x % 32).init(1);
  if constexpr (kShared != 0 || kSplits > 1)
    sync_cluster();
  else
    __syncthreads();
}

// The blocks of a cluster have each summed a part of K. Block `warp % kSplits` adds up that warp's sums, in a fixed
// order, and gets true. It works once in a launch.
__forceinline__ bool join_splits(Sums& sums) {
  constexpr int kShareBytes = kTileN / 8 * 512;
  const unsigned warp = threadIdx.x / 32, rank = blockIdx.x % kSplits, owner = warp % kSplits;
  char* shares = spare_memory() + warp / kSplits * (kSplits - 1) * kShareBytes + threadIdx.x % 32 * 16;
  if (rank != owner) {
#pragma unroll
    for (int i = 0; i < kTileN / 8; ++i) {
      asm volatile(
          "{.reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;"
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, [barrier];}" ::"r"(
              shared_address(shares) + (rank - (rank > owner)) * kShareBytes + i * 512),
          "r"(shares_arrived(warp).address), "r"(owner), "f"(sums[0][i][0]), "f"(sums[0][i][1]), "f"(sums[0][i][2]),
          "f"(sums[0][i][3])
          : "memory");
    }
    return false;
  }
  if (threadIdx.x % 32 == 0) shares_arrived(warp).arrive_and_expect((kSplits - 1) * kShareBytes);
  shares_arrived(warp).wait(0);
#pragma unroll
  for (int i = 0; i < (kSplits - 1) * kTileN / 8; ++i) {
    float share[4];
    read<false>(reinterpret_cast<const float*>(shares + i * 512), share);
#pragma unroll
    for (int j = 0; j < 4; ++j) sums[0][i % (kTileN / 8)][j] += share[j];
  }
  return true;
}

__forceinline__ void sync_sum_warps() { sync_named<32 * kSumWarps>(1); }

template <class Body>
__forceinline__ void run_roles(Body&& body) {
  // 384 threads start with 168 registers each, which wide tiles outgrow.
  constexpr bool kMovesRegisters = kConsumers == 2 && (kTileN > 64 || kChains);
  if (threadIdx.x >= 128 * kConsumers) {
    if constexpr (kMovesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x == 128 * kConsumers) {
      Producer producer;
      body(producer);
      producer.finish();
    }
  } else {
    if constexpr (kMovesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    Consumer consumer;
    body(consumer);
  }
}
