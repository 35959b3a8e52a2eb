// How 4-bit weights lie in memory. Needs kOperand and kIsInt4.
//
// A record is 16 columns by 128 of depth, in the order in which a warp's `mma` take them. Records follow each other
// along the columns first. Lane l has columns l / 4 and l / 4 + 8, at the 32 depths from 32 (l % 4):
//   8 words of codes    in two rounds of 16 bytes for each lane. Word s has the depths 4 s to 4 s + 3 as four pairs;
//                       pair i is of the column i % 2 and the depths 2 (i / 2) and the next, one in each half
//   1 word of scales    NVFP4: a byte for each column of the first block, then of the second. INT4: 16 bits for each

constexpr int kRecordBytes = 1152, kScalesAt = 1024, kRecordColumns = 16, kRecordDepth = 128;
constexpr unsigned kBothHalves = 0x10001;

// An E2M1 code goes into a 16-bit float by its bits: the sign to 15, and the others to the exponent's low end. That
// gives the value over 2^14 or 2^126. The places in a word are those that take the fewest shifts.
constexpr int kMagnitudeAt = kOperand == kFp16 ? 9 : 6;
constexpr int magnitude_place(int pair) { return (kMagnitudeAt - 3 * pair + 12) % 12; }
constexpr int sign_place(int pair) { return pair == 0 ? 15 : pair == 1 ? 12 : 16 - pair; }

// A block scale is kept as bits 7 to 14 of the float16 of 2^7 times it, where none is subnormal. A code times that is
// exactly the weight over this.
constexpr float kSumFactor = kIsInt4 ? 1 : 128;

// a * b + c, on pairs.
__forceinline__ unsigned fma_pair(unsigned a, unsigned b, unsigned c = 0x8000 * kBothHalves) {
  if constexpr (kOperand == kFp16) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  if constexpr (kOperand == kBf16) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// In both halves of a word.
__forceinline__ unsigned unpack_scale(unsigned scales, int block, int column) {
  if (kIsInt4) return __byte_perm(scales, 0, column == 0 ? 0x1010 : 0x3232);
  const unsigned bytes = __byte_perm(scales, 0, 0x4040 + (2 * block + column) * 0x0101);
  return kOperand == kFp16 ? bytes * 128 : bytes * 16 + 0x7000 * kBothHalves;
}

template <int Pair>
__forceinline__ unsigned unpack_pair(unsigned word, unsigned scale) {
  if constexpr (kIsInt4) {
    // The code plus 8 becomes the low bits of 1024 or 128, whose last bit is worth 1.
    constexpr unsigned kBase = (kOperand == kFp16 ? 0x6400 : 0x4300) * kBothHalves;
    constexpr unsigned kOne = (kOperand == kFp16 ? 0x3c00 : 0x3f80) * kBothHalves;
    const unsigned raised = (word >> 4 * Pair & 15 * kBothHalves) | kBase;
    return fma_pair(fma_pair(raised, kOne, kBase + 0x8008 * kBothHalves), scale);
  } else {
    constexpr unsigned kSigns = 0x8000 * kBothHalves, kMagnitudes = (7 << kMagnitudeAt) * kBothHalves;
    constexpr int kUp = kMagnitudeAt - magnitude_place(Pair), kSignUp = 15 - sign_place(Pair);
    const unsigned moved = word << greater(kUp, 0) >> greater(-kUp, 0);
    return fma_pair(
        kUp == kSignUp ? moved & (kSigns | kMagnitudes) : (moved & kMagnitudes) | (word << kSignUp & kSigns), scale);
  }
}
