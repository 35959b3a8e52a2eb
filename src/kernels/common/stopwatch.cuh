// Ends every kernel, and notes when, if a profiler has asked for that. The layout is `Probe`'s, in plan/backend.h.

struct Stopwatch {
  const Arguments& a;

  // Blocks start in order, so the last to end is among the last to start. Atomics on one word would queue up.
  __forceinline__ ~Stopwatch() {
    constexpr unsigned kWatchedBlocks = 1024, kSlots = 16, kWordsInSlot = 16;
    outlast_wave(a);
    if (a.end_times == nullptr) return;
    unsigned lane, block;  // Read anew, so that no register holds them through the kernel.
    asm volatile("mov.u32 %0, %%laneid; mov.u32 %1, %%ctaid.x;" : "=r"(lane), "=r"(block));
    if (lane != 0 || block + kWatchedBlocks < gridDim.x) return;
    Bits64* slot = a.end_times + block % kSlots * kWordsInSlot;
    asm volatile("{.reg .u64 now; mov.u64 now, %%globaltimer; red.global.max.u64 [%0], now;}" ::"l"(slot) : "memory");
  }
};
