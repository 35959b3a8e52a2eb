// The main loop on the copy engine and `wgmma`, for sm_90a. One thread loads; each further warpgroup multiplies 64
// rows. Stages run on across tiles, so the next tile loads during an epilogue. Needs wgmma(), generated for kTileN.

constexpr int kConsumers = kTileM / 64;
constexpr int kThreads = 128 * (kConsumers + 1);
constexpr int kSumWarps = 4 * kConsumers;
constexpr int kRowTiles = 1;
constexpr int kPartTiles = kPartRows / 8;
constexpr int kPipelineBytes = kStages * kStageBytes + 256;
using Sums = float[1][kTileN / 8][4];

__forceinline__ int first_row() { return threadIdx.x / 32 * 16; }
__forceinline__ int first_column() { return 0; }
__forceinline__ char* spare_memory() { return shared_memory + kPipelineBytes; }

struct Stage {
  int index = 0;
  unsigned parity = 0;

  __forceinline__ unsigned tiles() const { return shared_address(shared_memory) + index * kStageBytes; }
  __forceinline__ Barrier full() const { return {shared_address(shared_memory) + kStages * kStageBytes + 16 * index}; }
  __forceinline__ Barrier empty() const { return {full().address + 8}; }
  __forceinline__ void advance() {
    if (++index == kStages) index = 0, parity ^= 1;
  }
};

struct Producer {
  static constexpr bool kLoads = true, kSums = false;
  Stage stage;

  // The copy engine is about to read what plain stores wrote.
  __forceinline__ void wait_for_other_loaders() const { asm volatile("fence.proxy.async;" ::: "memory"); }

  __forceinline__ void copy(int stage_row, const Rows& rows, int part, int k) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];" ::
            "r"(stage.tiles() + stage_row * kStageRowBytes),
        "l"(rows.map), "r"(stage.full().address), "r"(k), "r"(rows.first_of(part)), "r"(rows.matrix)
        : "memory");
  }

  __forceinline__ void multiply(Sums&, const Rows& a, const Rows& b, int depth) {
#pragma unroll 1
    for (int k = 0; k < depth; k += kStageRowBytes / kOperandBytes, stage.advance()) {
      stage.empty().wait(stage.parity ^ 1);
      stage.full().arrive_and_expect(kStageBytes);
      copy(0, a, 0, k);
#pragma unroll
      for (int part = 0; part < kParts; ++part) copy(kTileM + part * kPartRows, b, part, k);
    }
  }
};

struct Consumer {
  static constexpr bool kLoads = false, kSums = true;
  Stage stage;

  // Rows that run along K, in the 128-byte swizzle, with 1024 bytes between groups of eight.
  __forceinline__ static Bits64 describe(unsigned address) {
    return (address & 0x3ffff) >> 4 | Bits64(1024 >> 4) << 32 | Bits64(1) << 62;
  }

  // Keeps the compiler from moving uses of the sums into the time when `wgmma` owns them.
  __forceinline__ static void pin(Sums& sums) {
#pragma unroll
    for (int i = 0; i < kTileN / 2; ++i) asm volatile("" : "+f"(sums[0][i / 4][i % 4])::"memory");
  }

  __forceinline__ void multiply(Sums& sums, const Rows&, const Rows&, int depth) {
    const int group = __shfl_sync(kWholeWarp, threadIdx.x / 128, 0);
    const bool signals = threadIdx.x % 32 == 0;
    Stage previous;
    pin(sums);
#pragma unroll 1
    for (int k = 0; k < depth; k += kStageRowBytes / kOperandBytes, stage.advance()) {
      stage.full().wait(stage.parity);
      const Bits64 a = describe(stage.tiles() + group * 64 * kStageRowBytes);
      const Bits64 b = describe(stage.tiles() + kTileM * kStageRowBytes);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int i = 0; i < 4; ++i) wgmma(sums[0], a + 2 * i, b + 2 * i);
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
      if (k > 0 && signals) previous.empty().arrive();
      previous = stage;
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
    if (depth > 0 && signals) previous.empty().arrive();
  }
};

__forceinline__ void prepare_pipeline(const TensorMaps& maps) {
  if (threadIdx.x < kStages) {
    const Stage stage{int(threadIdx.x)};
    stage.full().init(1);
    stage.empty().init(kSumWarps);
    asm volatile("fence.proxy.async;" ::: "memory");
  }
  if (threadIdx.x == 32) asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1];" ::"l"(&maps.a), "l"(&maps.b));
  __syncthreads();
}

template <class Body>
__forceinline__ void run_roles(Body&& body) {
  // 384 threads start with 168 registers each, which wide tiles outgrow.
  constexpr bool kMovesRegisters = kConsumers == 2 && kTileN > 64;
  if (threadIdx.x >= 128 * kConsumers) {
    if constexpr (kMovesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 128 * kConsumers) body(Producer{});
  } else {
    if constexpr (kMovesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    body(Consumer{});
  }
}
