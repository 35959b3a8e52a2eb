// Attention's two products on `mma.sync`.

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

__forceinline__ void publish_tiles() { __syncthreads(); }

__forceinline__ void multiply_keys(Scores& scores, const char* block_queries, const char* keys) {
  const char* queries = block_queries + threadIdx.x / 32 * 16 * kRowTiles * KeyLayout::kPitch;
  const int own = threadIdx.x % 32 / 4 * KeyLayout::kPitch + threadIdx.x % 4 * 16;
  const auto chunk_at = [&](const char* tile, int row, int chunk) {
    return *reinterpret_cast<const uint4*>(tile + own + row * KeyLayout::kPitch + chunk * kChunkBytes);
  };
#pragma unroll(kOperand == kFp32 ? 1 : kChunks)
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    Fragment rows[kRowTiles];
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i)
      rows[i] = interleave(chunk_at(queries, 16 * i, chunk), chunk_at(queries, 16 * i + 8, chunk));
#pragma unroll
    for (int j = 0; j < kKeyTiles; ++j) {
      const uint4 b = chunk_at(keys, 8 * j, chunk);
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i) multiply(scores[i][j], scores[i][j], rows[i], b);
    }
  }
}

__forceinline__ void multiply_values(Results& results, const Scores& weights, const char* values) {
  constexpr int kTilesAtOnce = 4 / kOperandBytes;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int j = 0; j < kKeyTiles; j += kTilesAtOnce) {
    uint4 rows[kRowTiles];
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) rows[i] = as_first_operand(weights[i][j], weights[i][j + kTilesAtOnce - 1]);
#pragma unroll
    for (int tile = 0; tile < kValueTiles; tile += 2) {
      uint4 b;
      if constexpr (kOperandBytes == 2) {
        b = load_transposed(
            shared_address(values + (8 * j + lane % 16) * ValueLayout::kPitch + (tile + lane / 16) * 16));
      } else {
        const auto at = [&](int key, int column) {
          return reinterpret_cast<const unsigned*>(values + (8 * j + lane % 4 * 2 + key) *
                                                                ValueLayout::kPitch)[8 * column + lane / 4];
        };
        b = {at(0, tile), at(1, tile), at(0, tile + 1), at(1, tile + 1)};
      }
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i) {
        mma(results[i][tile], rows[i], b.x, b.y);
        mma(results[i][tile + 1], rows[i], b.z, b.w);
      }
    }
  }
}
