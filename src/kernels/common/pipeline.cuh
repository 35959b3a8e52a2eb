// One thread feeds shared memory through the copy engine, and warpgroups consume it. For sm_90a.

// A place in a ring of Count stages of Bytes each, which starts at byte At. Its 2 * Count barriers start at BarriersAt.
// The Sharers blocks of a cluster fill each other's stages.
template <int Count, int Bytes, int At, int BarriersAt, int Sharers = 1>
struct Ring {
  int index = 0;
  unsigned parity = 0;

  // For all threads, before a barrier of the block or the cluster.
  __forceinline__ static void prepare(int reading_warps) {
    if (threadIdx.x >= 2 * Count) return;
    Barrier{shared_address(shared_memory) + BarriersAt + 8 * threadIdx.x}.init(
        threadIdx.x % 2 == 0 ? 1 : reading_warps * Sharers);
    asm volatile("fence.proxy.async;" ::: "memory");
  }

  __forceinline__ unsigned tiles() const { return shared_address(shared_memory) + At + index * Bytes; }
  __forceinline__ Barrier full() const { return {shared_address(shared_memory) + BarriersAt + 16 * index}; }
  __forceinline__ Barrier empty() const { return {full().address + 8}; }

  __forceinline__ void advance() {
    if (++index == Count) index = 0, parity ^= 1;
  }
  __forceinline__ void skip(unsigned count) {
    parity ^= (index + count) / Count % 2;
    index = (index + count) % Count;
  }

  // The producer's side: `copy(address, barrier)` must bring this many bytes.
  template <class Copy>
  __forceinline__ void fill(int bytes, Copy copy) {
    empty().wait(parity ^ 1);
    full().arrive_and_expect(bytes);
    copy(tiles(), full());
    advance();
  }
  // A block must not leave while another can still release its stages.
  __forceinline__ void drain() {
    for (int i = 0; i < (Sharers > 1 ? Count : 0); ++i, advance()) empty().wait(parity ^ 1);
  }

  // A consumer's side: waits for the next stage, which each of its warps must then release.
  __forceinline__ Ring take() {
    const Ring taken = *this;
    full().wait(parity);
    advance();
    return taken;
  }
  __forceinline__ void release() const { empty().template arrive_as_warp<Sharers>(); }
};

#define FUSIBLE_COPY(rank, multicast, coordinates)                                                              \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes" multicast    \
               " [%0], [%1, " coordinates ::"r"(to),                                                            \
               "l"(map), "r"(done.address), "h"(short((1 << Sharers) - 1)), "r"(at[0]), "r"(at[1]), "r"(at[2]), \
               "r"(at[Rank - 2]), "r"(at[Rank - 1])                                                             \
               : "memory")

// The box of a map that starts at these coordinates, innermost first. All Sharers blocks of a cluster get it.
template <int Sharers, int Rank>
__forceinline__ void copy_box(unsigned to, Barrier done, const TensorMap* map, const int (&at)[Rank]) {
  static_assert(Rank == 3 || Rank == 5);
  if constexpr (Rank == 3 && Sharers == 1) FUSIBLE_COPY("3d", "", "{%4, %5, %6}], [%2];");
  if constexpr (Rank == 3 && Sharers > 1) FUSIBLE_COPY("3d", ".multicast::cluster", "{%4, %5, %6}], [%2], %3;");
  if constexpr (Rank == 5 && Sharers == 1) FUSIBLE_COPY("5d", "", "{%4, %5, %6, %7, %8}], [%2];");
  if constexpr (Rank == 5 && Sharers > 1) FUSIBLE_COPY("5d", ".multicast::cluster", "{%4, %5, %6, %7, %8}], [%2], %3;");
}

__forceinline__ void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// The shuffle tells the compiler that a warp agrees on it, and all that follows can then use uniform registers.
__forceinline__ unsigned warp_number() { return __shfl_sync(kWholeWarp, threadIdx.x / 32, 0); }

__forceinline__ bool is_elected_lane() {
  unsigned is_elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(is_elected));
  return is_elected;
}

// For a block of Consumers + 1 warpgroups. They start with equal shares of the registers. Unless Registers is 0, the
// producer keeps 24, and each consumer gets that many.
template <int Consumers, int Registers, class Produce, class Consume>
__forceinline__ void split_roles(Produce produce, Consume consume) {
  if (warp_number() >= 4 * Consumers) {
    if constexpr (Registers > 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (warp_number() == 4 * Consumers && is_elected_lane()) produce();
  } else {
    if constexpr (Registers > 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
    consume();
  }
}
