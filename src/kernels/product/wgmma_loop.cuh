// The main loop on the copy engine and `wgmma`, for sm_90a. One thread loads; each further warpgroup multiplies 64
// rows. Stages run on across tiles, so the next tile loads during an epilogue. Needs wgmma(), generated for kTileN.
// With kTakesTurns, two warpgroups take turns at tiles of 64 rows, so that one multiplies while the other finishes.

constexpr int kConsumers = kTakesTurns ? 2 : kTileM / 64;
constexpr int kThreads = 128 * (kConsumers + 1);
constexpr int kSumWarps = kTileM / 16;
constexpr int kRowTiles = 1;
constexpr int kPartTiles = kPartRows / 8;
constexpr int kBarriersAt = kStages * kStageBytes + kHeldBlocks * kHeldBlockBytes;
constexpr int kSpareAt = kBarriersAt + 256;
using Sums = float[1][kTileN / 8][4];
using Stages = Ring<kStages, kStageBytes, 0, kBarriersAt, kASharers * kBSharers>;

__forceinline__ int first_row() { return threadIdx.x / 32 % kSumWarps * 16; }
__forceinline__ int first_column() { return 0; }

// After those of the stages.
__forceinline__ Barrier barrier_at(int index) {
  return {shared_address(shared_memory) + kBarriersAt + 16 * kStages + 8 * index};
}
__forceinline__ Barrier turn_of(int group) { return barrier_at(group); }
__forceinline__ Barrier held_block_full(int block) { return barrier_at(2 + block); }
static_assert(2 * kStages + 2 + kHeldBlocks <= 32);

__forceinline__ unsigned held_block(int block) {
  return shared_address(shared_memory) + kStages * kStageBytes + block * kHeldBlockBytes;
}

struct Producer {
  static constexpr bool kLoads = true, kSums = false;
  Stages stages;

  // The copy engine is about to read what plain stores wrote.
  __forceinline__ void wait_for_other_loaders() const { asm volatile("fence.proxy.async.global;" ::: "memory"); }

  __forceinline__ bool takes_tile(int) const { return true; }

  // A map that shuffles has the rows of a group as three axes.
  template <int RowCount, int Sharers, bool Shuffles = false>
  __forceinline__ static void copy(unsigned to, Barrier done, const Rows& rows, int part, int k) {
    const int first = blockIdx.x % Sharers * (RowCount / Sharers), row = rows.first_of(part) + first;
    to += first * kStageRowBytes;
    if constexpr (Shuffles)
      copy_box<Sharers>(to, done, rows.map, {k, 0, 0, 0, row / kGroup});
    else
      copy_box<Sharers>(to, done, rows.map, {k, row, rows.matrix});
  }

  __forceinline__ static void copy_b(unsigned to, Barrier done, const Rows& b, int k) {
#pragma unroll
    for (int part = 0; part < kParts; ++part)
      copy<kPartRows, kBSharers, (kGroup > 8)>(to + part * kPartRows * kStageRowBytes, done, b, part, k);
  }

  template <class A>
  __forceinline__ static void hold(const Rows& b) {
    for (int block = 0; block < kHeldBlocks; ++block) {
      held_block_full(block).arrive_and_expect(kHeldBlockBytes);
      copy_b(held_block(block), held_block_full(block), b, A::k_in_b(block * kBlockDepth));
    }
  }

  template <class A>
  __forceinline__ void multiply(Sums&, const A& a, const Rows& b, int first_k, int depth) {
#pragma unroll 1
    for (int k = first_k; k < first_k + depth; k += kBlockDepth) {
      stages.fill(kStageBytes, [&](unsigned to, Barrier done) {
        if constexpr (A::kAreWindows)
          a.copy(to, done, k);
        else
          copy<kTileM, kASharers>(to, done, a, 0, k);
        if constexpr (!kHoldsB) copy_b(to + kTileM * kStageRowBytes, done, b, A::k_in_b(k));
      });
    }
  }
};

struct Consumer {
  static constexpr bool kLoads = false, kSums = true;
  Stages stages;
  unsigned tiles_seen = 0, exchanges = 0;
  int group = warp_number() / 4;

  __forceinline__ bool takes_tile(int depth) {
    if (!kTakesTurns || tiles_seen++ % 2 == group) return true;
    stages.skip(ceil_div(depth, kBlockDepth));
    return false;
  }

  __forceinline__ void multiply(Sums& sums, const auto&, const Rows&, int, int depth) {
    // A stage's parity would also pass for the other group's use of it.
    if (kTakesTurns && tiles_seen > 1) turn_of(group).wait((tiles_seen - 2) / 2 % 2);
    Stages previous;
    pin(sums[0]);
#pragma unroll 1
    for (int k = 0; k < depth; k += kBlockDepth) {
      if (kHoldsB && tiles_seen <= 2) held_block_full(k / kBlockDepth).wait(0);
      const Stages stage = stages.take();
      const Bits64 a = describe(stage.tiles() + (kTakesTurns ? 0 : group * 64 * kStageRowBytes));
      const Bits64 b = describe(kHoldsB ? held_block(k / kBlockDepth) : stage.tiles() + kTileM * kStageRowBytes);
      if constexpr (kPromotes) {
        float part[kTileN / 8][4];
        begin_wgmma();
        unroll<4>([&]<int Step>(Number<Step>) { wgmma<(Step > 0)>(part, a + 2 * Step, b + 2 * Step); });
        commit_wgmma();
        wait_for_wgmma<0>();
        pin(part);
        stage.release();
#pragma unroll
        for (int i = 0; i < kTileN / 2; ++i) sums[0][i / 4][i % 4] += part[i / 4][i % 4];
        continue;
      }
      begin_wgmma();
#pragma unroll
      for (int i = 0; i < 4; ++i) wgmma(sums[0], a + 2 * i, b + 2 * i);
      commit_wgmma();
      wait_for_wgmma<1>();
      if (k > 0) previous.release();
      previous = stage;
    }
    if (kTakesTurns) turn_of(1 - group).arrive_as_warp();
    if constexpr (kPromotes) return;
    wait_for_wgmma<0>();
    pin(sums[0]);
    if (depth > 0) previous.release();
  }
};

__forceinline__ void prepare_cluster_sums();

__forceinline__ void prepare_pipeline(const TensorMaps& maps) {
  Stages::prepare(kSumWarps);
  if (const unsigned index = threadIdx.x - 96; kTakesTurns + kHeldBlocks > 0 && index < 2 + kHeldBlocks) {
    barrier_at(index).init(index < 2 ? kSumWarps : 1);
    asm volatile("fence.proxy.async;" ::: "memory");
  }
  if (threadIdx.x == 32) prefetch_map(maps.a), prefetch_map(maps.b);
  prepare_cluster_sums();
  if constexpr (kASharers * kBSharers * kSplits * kRowBlocks > 1)
    sync_cluster();
  else
    __syncthreads();
}

__forceinline__ void sync_sum_warps() { sync_named<32 * kSumWarps>(1); }

template <class Body>
__forceinline__ void run_roles(Body&& body) {
  // 384 threads start with 168 registers each, which wide tiles outgrow.
  split_roles<kConsumers, kConsumers == 3                               ? 160
                          : kConsumers == 2 && (kTileN > 64 || kChains) ? 240
                                                                        : 0>(
      [&] {
        Producer producer;
        body(producer);
        producer.stages.drain();
      },
      [&] {
        Consumer consumer;
        body(consumer);
      });
}
