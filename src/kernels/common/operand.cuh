// The operands of products: their rounding, their scales, and one warp's multiplication. Needs kOperand.

enum Operand { kFp32, kTf32, kFp16, kBf16, kFp8, kInt8 };

constexpr int kOperandBytes = kOperand >= kFp8 ? 1 : kOperand >= kFp16 ? 2 : 4;

// One operand, or two of 16 bits, as they lie in memory.
__forceinline__ unsigned operand_word(float first, float second = 0) {
  if constexpr (kOperand == kFp16) return convert_pair<Half>(first, second);
  if constexpr (kOperand == kBf16) return convert_pair<BFloat>(first, second);
  unsigned word = __float_as_uint(first);
  if constexpr (kOperand == kTf32) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(first));
  return word;
}

// The bits of a magnitude, which order as the magnitudes do.
__forceinline__ unsigned magnitude_of(float value) { return __float_as_uint(value) & 0x7fffffff; }

// The power of two that brings a magnitude to between 2^14 and 2^15.
__forceinline__ float fp16_scale_for(unsigned magnitude) {
  return __uint_as_float((268 - min(max(magnitude >> 23, 15u), 254u)) << 23);
}

__forceinline__ float inverse_of_power_of_two(float scale) {
  return __uint_as_float(0x7f000000 - __float_as_uint(scale));
}

// A chunk is 64 bytes of a row along K. Lane l holds bytes 16 (l % 4) onwards, of row l / 4, as a uint4.
// That is not the order of K that `mma` documents, but both operands have it, and the sum is the same.
constexpr int kChunkBytes = 64;
constexpr int kChunkElements = kChunkBytes / kOperandBytes;

// A chunk of 16 rows, as the registers of two `mma`.
struct Fragment {
  uint4 first, second;
};

__forceinline__ Fragment interleave(uint4 top, uint4 bottom) {
  return {{top.x, bottom.x, top.y, bottom.y}, {top.z, bottom.z, top.w, bottom.w}};
}

// The sums of one product already lie as the first operand of the next: two tiles of them with 16 bits, or else one.
__forceinline__ uint4 as_first_operand(const float (&p)[4], const float (&next)[4]) {
  if (kOperandBytes == 4) return {operand_word(p[0]), operand_word(p[2]), operand_word(p[1]), operand_word(p[3])};
  return {operand_word(p[0], p[1]), operand_word(p[2], p[3]), operand_word(next[0], next[1]),
          operand_word(next[2], next[3])};
}

// Four 8 x 8 matrices of 16-bit elements. Each lane gives the address of one row.
__forceinline__ uint4 load_transposed(unsigned address) {
  uint4 words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "r"(address));
  return words;
}

#define FUSIBLE_MMA(shape, type)                                             \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))

// Sums of kInt8 are the bits of an int until this makes them floats.
__forceinline__ float finish_sum(float sum) { return kOperand == kInt8 ? float(__float_as_int(sum)) : sum; }

// Lane l has the sums of rows l / 4 and l / 4 + 8, each with columns 2 (l % 4) and 2 (l % 4) + 1.
__forceinline__ void mma(float (&sums)[4], uint4 a, unsigned b0, unsigned b1) {
  if constexpr (kOperand == kFp16) FUSIBLE_MMA("m16n8k16", "f16");
  if constexpr (kOperand == kBf16) FUSIBLE_MMA("m16n8k16", "bf16");
  if constexpr (kOperand == kTf32) FUSIBLE_MMA("m16n8k8", "tf32");
  if constexpr (kOperand == kFp8) FUSIBLE_MMA("m16n8k32", "e4m3");
  if constexpr (kOperand == kInt8) {
    int (&whole)[4] = reinterpret_cast<int (&)[4]>(sums);
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
        "%3};"
        : "+r"(whole[0]), "+r"(whole[1]), "+r"(whole[2]), "+r"(whole[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  }
  if constexpr (kOperand == kFp32) {
    // Tensor cores have no float32, so lanes trade operands and multiply them themselves.
    const auto from = [](unsigned word, int lane) { return __uint_as_float(__shfl_sync(kWholeWarp, word, lane)); };
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int holder = 0; holder < 4; ++holder) {
      const int row_lane = lane / 4 * 4 + holder;
      const float rows[2][2] = {{from(a.x, row_lane), from(a.z, row_lane)}, {from(a.y, row_lane), from(a.w, row_lane)}};
#pragma unroll
      for (int column = 0; column < 2; ++column) {
        const int column_lane = lane % 4 * 8 + column * 4 + holder;
        const float first = from(b0, column_lane), second = from(b1, column_lane);
        sums[column] = fmaf(rows[0][1], second, fmaf(rows[0][0], first, sums[column]));
        sums[2 + column] = fmaf(rows[1][1], second, fmaf(rows[1][0], first, sums[2 + column]));
      }
    }
  }
}

// 16 rows by 8, over one chunk. Two sets of sums halve the chain of dependent instructions; they may be the same.
__forceinline__ void multiply(float (&sums)[4], float (&other_sums)[4], const Fragment& a, uint4 b) {
  mma(sums, a.first, b.x, b.y);
  mma(other_sums, a.second, b.z, b.w);
}
