// Ways to wait. Needs kOverlaps: whether the launch lets this kernel start before the one ahead of it ends.

// Before this, a kernel may read only constants and write no global memory. One that joins a wave has nothing to wait
// for: it was let in by a kernel that had seen the wave before end. It only has to drop what its L1 cache holds.
__forceinline__ void wait_for_kernel_ahead(const Arguments& a) {
  if constexpr (kOverlaps) {
    asm volatile(
        "{.reg .pred joins; setp.ne.u32 joins, %0, 0; @joins fence.acquire.gpu; @!joins griddepcontrol.wait;"
        "griddepcontrol.launch_dependents;}" ::"r"(a.joins_wave)
        : "memory");
  }
}

// The next wave waits for the last kernel of this one alone, so that must not end before the others.
__forceinline__ void outlast_wave(const Arguments& a) {
  if constexpr (kOverlaps) {
    unsigned block;  // Read anew, so that no register holds it through the kernel.
    asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(block));
    if (a.joins_wave && block == gridDim.x - 1) asm volatile("griddepcontrol.wait;" ::: "memory");
  }
}

// The compiler moves nothing past this instruction, which only a profiler notices.
__forceinline__ void keep_order() { asm volatile("pmevent 0;" ::: "memory"); }

// Ends a wait of more than 8 seconds with a trap, so that a bug cannot hang the card.
struct Patience {
  unsigned deadline = 0;

  __forceinline__ void spend() {
    unsigned now;  // In units of 2^32 ns.
    asm volatile("mov.u32 %0, %%globaltimer_hi;" : "=r"(now));
    if (deadline == 0) deadline = now + 2;
    if (now > deadline) __trap();
  }
};

// Only the last load acquires, because each one that does empties the L1 cache.
template <class Test>
__forceinline__ void wait_for_word(const unsigned* word, Test is_ready) {
  unsigned value;
  for (Patience patience;; patience.spend()) {
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
    if (is_ready(value)) break;
  }
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
}

__forceinline__ void fence_device() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

// For a cooperative launch. All arrivals add up to 2^31, which flips the top bit and leaves the word ready for reuse.
__forceinline__ void sync_grid(const Arguments& a) {
  constexpr unsigned kTopBit = 0x80000000;
  __syncthreads();
  if (threadIdx.x == 0) {
    fence_device();
    const unsigned before = atomicAdd(a.counters, blockIdx.x == 0 ? kTopBit - (gridDim.x - 1) : 1);
    wait_for_word(a.counters, [&](unsigned now) { return (now ^ before) & kTopBit; });
  }
  __syncthreads();
}

// Copies `present` bytes from global to shared memory, and fills the rest with zeros.
template <int Bytes>
__forceinline__ void copy_async(unsigned to, const void* from, int present = Bytes) {
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(present) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from), "r"(present), "n"(Bytes)
                 : "memory");
  }
}

__forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int Pending>
__forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// An mbarrier in shared memory. From sm_90.
struct Barrier {
  unsigned address;

  __forceinline__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }
  // A warp arrives once, in each of Blocks blocks of its cluster. A branch on the lane would keep the compiler from
  // using uniform registers in the loop around it.
  template <int Blocks = 1>
  __forceinline__ void arrive_as_warp() const {
#define FUSIBLE_ARRIVE(how)                                                                                          \
  asm volatile("{.reg .pred p; .reg .b32 far; setp.lt.u32 p, %1, %2;" how "}" ::"r"(address), "r"(threadIdx.x % 32), \
               "n"(Blocks)                                                                                           \
               : "memory")
    if constexpr (Blocks == 1) FUSIBLE_ARRIVE("@p mbarrier.arrive.shared.b64 _, [%0];");
    if constexpr (Blocks > 1)
      FUSIBLE_ARRIVE("@p mapa.shared::cluster.u32 far, %0, %1; @p mbarrier.arrive.shared::cluster.b64 _, [far];");
  }
  __forceinline__ void arrive_and_expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  __forceinline__ bool has_passed(unsigned parity) const {
    unsigned passed;
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(passed)
                 : "r"(address), "r"(parity)
                 : "memory");
    return passed;
  }
  __forceinline__ void wait(unsigned parity) const {
    if (__builtin_expect(has_passed(parity), 1)) return;
    for (Patience patience; !has_passed(parity);) patience.spend();
  }
};

// The block's barriers 1 to 15, for some of its warps.
template <int Threads>
__forceinline__ void sync_named(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(Threads) : "memory");
}

// The same, and returns whether any of them has `yes`.
template <int Threads>
__forceinline__ bool any_named(int barrier, bool yes) {
  unsigned any = yes;
  asm volatile("{.reg .pred p; setp.ne.u32 p, %0, 0; bar.red.or.pred p, %1, %2, p; selp.u32 %0, 1, 0, p;}"
               : "+r"(any)
               : "r"(barrier), "n"(Threads)
               : "memory");
  return any;
}

template <int Threads>
__forceinline__ void arrive_named(int barrier) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(Threads) : "memory");
}

__forceinline__ void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
