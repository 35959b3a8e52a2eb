// The tiles that `mma.sync` attention keeps in shared memory. Needs kWarps, kBlockQueries, kKeys, kDepth and
// kValueTiles.

constexpr int kThreads = 32 * kWarps;
constexpr int kValueBytes = kValueTiles * 8 * kOperandBytes;
constexpr int kChunks = ceil_div(kDepth, kChunkElements);

// The pitches avoid bank conflicts.
template <int Rows, int RowBytes, int Pitch>
struct Padded {
  static constexpr int kRows = Rows, kRowBytes = RowBytes, kPitch = Pitch, kBytes = Rows * Pitch;
  __forceinline__ static int offset(int row, int byte) { return row * Pitch + byte; }
};

using QueryLayout = Padded<kBlockQueries, kChunks * kChunkBytes, (kChunks | 1) * kChunkBytes>;
using KeyLayout = Padded<kKeys, QueryLayout::kRowBytes, QueryLayout::kPitch>;
using ValueLayout = Padded<kKeys, kValueBytes, kValueBytes + 16>;

// Calls visit(row, byte) for this thread's pieces of a layout.
template <class Layout, class Visit>
__forceinline__ void for_each_own_piece(Visit visit) {
  constexpr int kPieces = Layout::kRowBytes / 16;
  // Where it divides evenly, a thread keeps its column, and its addresses differ by constants.
  constexpr bool kIsEven = kThreads % kPieces == 0;
#pragma unroll
  for (int base = 0; base < Layout::kRows * kPieces; base += kThreads) {
    const int row = kIsEven ? base / kPieces + threadIdx.x / kPieces : (base + threadIdx.x) / kPieces;
    if (base + kThreads > Layout::kRows * kPieces && row >= Layout::kRows) break;
    visit(row, int((kIsEven ? threadIdx.x : base + threadIdx.x) % kPieces * 16));
  }
}

// Zeros fill it past the end of a row and of the tensor.
template <class A, int Columns, class Layout>
__forceinline__ void request_tile(const Arguments& a, char* tile, Index head, int first, int count) {
  const auto* start = start_of<A>(a) + A::offset(a, head, first, 0);
  for_each_own_piece<Layout>([&](int row, int byte) {
    const int present = first + row < count ? min(max(Columns * kOperandBytes - byte, 0), 16) : 0;
    // An address with no bytes present is not read.
    const char* from = reinterpret_cast<const char*>(start + A::offset(a, 0, row, 0)) + byte;
    copy_async<16>(shared_address(tile) + Layout::offset(row, byte), from, present);
  });
}

// Tensor cores would cut float32 down to TF32, and not round it. Call it once this thread's copies have landed.
template <class Layout>
__forceinline__ void round_tile(char* tile) {
  if constexpr (kOperand == kTf32) {
    for_each_own_piece<Layout>([&](int row, int byte) {
      float4& piece = *reinterpret_cast<float4*>(tile + Layout::offset(row, byte));
      const auto round = [](float value) { return __uint_as_float(operand_word(value)); };
      piece = {round(piece.x), round(piece.y), round(piece.z), round(piece.w)};
    });
  }
}
