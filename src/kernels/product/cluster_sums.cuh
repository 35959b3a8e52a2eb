// How the blocks of a cluster put their sums together: those that share out K, or those that share out a row program's
// rows. All add in a fixed order. Needs Sums, kSplits, kRowBlocks, kSumWarps and kSpareAt.

// The spare memory starts with two barriers for each of eight warps.
__forceinline__ Barrier shares_arrived(unsigned slot) { return {shared_address(shared_memory) + kSpareAt + 8 * slot}; }
__forceinline__ char* spare_memory() { return shared_memory + kSpareAt + 128; }

__forceinline__ void prepare_cluster_sums() {
  if ((kSplits > 1 || kRowBlocks > 1) && threadIdx.x / 16 == 4) shares_arrived(threadIdx.x % 16).init(1);
}

// To the same place in the shared memory of another block.
template <int Count>
__forceinline__ void send(unsigned rank, const void* place, Barrier arrived, const float (&values)[Count]) {
#define FUSIBLE_SEND(what)                                                                                            \
  asm volatile(                                                                                                       \
      "{.reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;"        \
      "st.async.shared::cluster.mbarrier::complete_tx::bytes." what ", [barrier];}" ::"r"(shared_address(place)),     \
      "r"(arrived.address), "r"(rank), "f"(values[0]), "f"(values[1]), "f"(values[Count - 2]), "f"(values[Count - 1]) \
      : "memory")
  if constexpr (Count == 2) FUSIBLE_SEND("v2.f32 [to], {%3, %4}");
  if constexpr (Count == 4) FUSIBLE_SEND("v4.f32 [to], {%3, %4, %5, %6}");
}

// Block `warp % kSplits` adds up that warp's sums, and gets true. It works once in a launch.
__forceinline__ bool join_splits(Sums& sums) {
  constexpr int kShareBytes = kTileN / 8 * 512;
  const unsigned warp = threadIdx.x / 32, rank = blockIdx.x % kSplits, owner = warp % kSplits;
  char* shares = spare_memory() + warp / kSplits * (kSplits - 1) * kShareBytes + threadIdx.x % 32 * 16;
  if (rank != owner) {
#pragma unroll
    for (int i = 0; i < kTileN / 8; ++i)
      send(owner, shares + (rank - (rank > owner)) * kShareBytes + i * 512, shares_arrived(warp), sums[0][i]);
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

// Every block gets the totals of a lane's two rows. Exchanges alternate between two places, and no block can get two
// exchanges ahead of another.
template <class Join>
__forceinline__ void join_row_blocks(unsigned exchange, Join join, float& first, float& second) {
  const unsigned slot = threadIdx.x / 32 * 2 + exchange % 2, lane = threadIdx.x % 32;
  float2* shares = reinterpret_cast<float2*>(spare_memory()) + slot * kRowBlocks * 8 + lane / 4;
  if (lane == 0) shares_arrived(slot).arrive_and_expect(kRowBlocks * 8 * sizeof(float2));
#pragma unroll
  for (unsigned base = 0; base < kRowBlocks; base += 4) {
    if (base + lane % 4 < kRowBlocks)
      send(base + lane % 4, shares + blockIdx.x % kRowBlocks * 8, shares_arrived(slot), {first, second});
  }
  shares_arrived(slot).wait(exchange / 2 % 2);
  first = shares[0].x, second = shares[0].y;
#pragma unroll
  for (int rank = 1; rank < kRowBlocks; ++rank)
    first = join(first, shares[8 * rank].x), second = join(second, shares[8 * rank].y);
}
