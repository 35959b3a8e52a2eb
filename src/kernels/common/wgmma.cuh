// What goes around `wgmma`, for sm_90a.

// Rows of 128 bytes in the 128-byte swizzle, with 1024 bytes between groups of eight. Where an operand's rows run
// along the result's columns, `further` is the distance to their next 128 bytes.
__forceinline__ Bits64 describe(unsigned address, unsigned further = 0) {
  return (address & 0x3ffff) >> 4 | further >> 4 << 16 | Bits64(1024 >> 4) << 32 | Bits64(1) << 62;
}

// Keeps the compiler from moving uses of the sums into the time when `wgmma` owns them.
template <int Tiles>
__forceinline__ void pin(float (&sums)[Tiles][4]) {
#pragma unroll
  for (int i = 0; i < 4 * Tiles; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

template <int Count>
__forceinline__ void pin(uint4 (&operands)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i)
    asm volatile("" : "+r"(operands[i].x), "+r"(operands[i].y), "+r"(operands[i].z), "+r"(operands[i].w));
}

__forceinline__ void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
__forceinline__ void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  // ptxas 13.0 can move reads of the sums above the wait, where a wait for fewer groups came before it.
  if constexpr (Pending == 0) keep_order();
}
