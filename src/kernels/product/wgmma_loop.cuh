// The main loop on the copy engine and `wgmma`, for sm_90a. One thread loads; each further warpgroup multiplies 64
// rows. Stages run on across tiles, so the next tile loads during an epilogue. Needs wgmma(), generated for kTileN.
// With kTakesTurns, two warpgroups take turns at tiles of 64 rows, so that one multiplies while the other finishes.

constexpr int kConsumers = kTakesTurns ? 2 : kTileM / 64;
constexpr int kThreads = 128 * (kConsumers + 1);
constexpr int kSumWarps = kTileM / 16;
constexpr int kRowTiles = 1;
constexpr int kPartTiles = kPartRows / 8;
constexpr int kHeldBlockBytes = kTileN * kStageRowBytes;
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
static_assert(2 * kStages + 2 + kHeldBlocks <= 32);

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

  template <int RowCount, bool Shared>
  __forceinline__ static void copy(unsigned to, Barrier done, const Rows& rows, int part, int k) {
    if constexpr (Shared) {
      const int first = blockIdx.x % 2 * (RowCount / 2);
      asm volatile(
          "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
          " [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(to + first * kStageRowBytes),
          "l"(rows.map), "r"(done.address), "r"(k), "r"(rows.first_of(part) + first), "r"(rows.matrix), "h"(short(0b11))
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], "
          "[%2];" ::"r"(to),
          "l"(rows.map), "r"(done.address), "r"(k), "r"(rows.first_of(part)), "r"(rows.matrix)
          : "memory");
    }
  }

  // A block must not leave while the other can still release its stages.
  __forceinline__ void finish() {
    for (int i = 0; i < (kShared != 0 ? kStages : 0); ++i, stage.advance()) stage.empty().wait(stage.parity ^ 1);
  }

  __forceinline__ static void hold(const Rows& b) {
    for (int block = 0; block < kHeldBlocks; ++block) {
      held_block_full(block).arrive_and_expect(kHeldBlockBytes);
      copy<kTileN, false>(held_block(block), held_block_full(block), b, 0, block * kBlockDepth);
    }
  }

  __forceinline__ bool multiply(Sums&, const Rows& a, const Rows& b, int depth) {
#pragma unroll 1
    for (int k = 0; k < depth; k += kBlockDepth, stage.advance()) {
      stage.empty().wait(stage.parity ^ 1);
      stage.full().arrive_and_expect(kStageBytes);
      copy<kTileM, kSharesA>(stage.tiles(), stage.full(), a, 0, k);
#pragma unroll
      for (int part = 0; part < (kHoldsB ? 0 : kParts); ++part) {
        copy<kPartRows, kSharesB>(stage.tiles() + (kTileM + part * kPartRows) * kStageRowBytes, stage.full(), b, part,
                                  k);
      }
    }
    return false;
  }
};

struct Consumer {
  static constexpr bool kLoads = false, kSums = true;
  Stage stage;
  unsigned tiles_seen = 0;

  __forceinline__ bool multiply(Sums& sums, const Rows&, const Rows&, int depth) {
    const int group = __shfl_sync(kWholeWarp, threadIdx.x / 128, 0);
    if constexpr (kTakesTurns) {
      const unsigned tile = tiles_seen++;
      if (tile % 2 != group) {
        stage.skip(ceil_div(depth, kBlockDepth));
        return false;
      }
      // A stage's parity would also pass for the other group's use of it.
      if (tile > 0) turn_of(group).wait((tile - 1) / 2 % 2);
    }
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
    return true;
  }
};

__forceinline__ void prepare_pipeline(const TensorMaps& maps) {
  if (const int index = threadIdx.x; index < 2 * kStages + (kTakesTurns ? 2 + kHeldBlocks : 0)) {
    const bool is_empty = index < 2 * kStages && index % 2 == 1, is_turn = index / 2 == kStages;
    barrier_at(index).init(is_empty ? kSumWarps * (kShared != 0 ? 2 : 1) : is_turn ? kSumWarps : 1);
    asm volatile("fence.proxy.async;" ::: "memory");
  }
  if (threadIdx.x == 32) asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1];" ::"l"(&maps.a), "l"(&maps.b));
  if constexpr (kShared != 0) sync_cluster();
  if constexpr (kShared == 0) __syncthreads();
}

__forceinline__ void sync_sum_warps() { sync_named<32 * kSumWarps>(1); }

template <class Body>
__forceinline__ void run_roles(Body&& body) {
  // 384 threads start with 168 registers each, which wide tiles outgrow.
  constexpr bool kMovesRegisters = kConsumers == 2 && kTileN > 64;
  if (threadIdx.x >= 128 * kConsumers) {
    if constexpr (kMovesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 128 * kConsumers) {
      Producer producer;
      body(producer);
      producer.finish();
    }
  } else {
    if constexpr (kMovesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    Consumer consumer;
    body(consumer);
  }
}
