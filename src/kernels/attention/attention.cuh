// Attention with a running softmax, on `mma.sync`. A block takes kBlockQueries queries of one head through all keys,
// kKeys at a time; scores and probabilities never leave the registers.
// Needs kWarps, kRowTiles, kKeys, kDepth, kValues, kCausal, kZeroesMaskedRows, kSharedBytes, query_count,
// key_count, causal_offset, Score and Epilogue.

constexpr int kThreads = 32 * kWarps;
constexpr int kBlockQueries = 16 * kRowTiles * kWarps;
constexpr int kChunks = ceil_div(kDepth, kChunkElements);
constexpr int kKeyTiles = kKeys / 8;
constexpr int kValueTiles = ceil_div(kValues, 16) * 2;

// Rows in shared memory, with zeros past the end of a row and of the tensor. Pitches avoid bank conflicts.
template <class A, int Rows, int Columns, int RowBytes, int Pitch>
struct Tile {
  static constexpr int kBytes = Rows * Pitch, kPitch = Pitch;

  __forceinline__ static void request(const Arguments& a, char* tile, Index head, int first, int count) {
    constexpr int kPieces = RowBytes / 16;
    const auto* start = start_of<A>(a) + A::offset(a, head, 0, 0);
#pragma unroll
    for (int base = 0; base < Rows * kPieces; base += kThreads) {
      const int row = (base + threadIdx.x) / kPieces, byte = (base + threadIdx.x) % kPieces * 16;
      if (base + kThreads > Rows * kPieces && row >= Rows) break;
      const int present = first + row < count ? min(max(Columns * kOperandBytes - byte, 0), 16) : 0;
      const char* from = reinterpret_cast<const char*>(start + A::offset(a, 0, first + row, 0)) + byte;
      copy_async<16>(shared_address(tile + row * Pitch + byte),
                     present > 0 ? from : reinterpret_cast<const char*>(start), present);
    }
  }
};

constexpr int kDepthBytes = kChunks * kChunkBytes, kValueBytes = kValueTiles * 8 * kOperandBytes;
using QueryTile = Tile<Input<0>, kBlockQueries, kDepth, kDepthBytes, kDepthBytes | kChunkBytes>;
using KeyTile = Tile<Input<1>, kKeys, kDepth, kDepthBytes, kDepthBytes | kChunkBytes>;
using ValueTile = Tile<Input<2>, kKeys, kValues, kValueBytes, kValueBytes + 16>;
static_assert(QueryTile::kBytes + 2 * (KeyTile::kBytes + ValueTile::kBytes) <= kSharedBytes);

using Scores = float[kRowTiles][kKeyTiles][4];
using Results = float[kRowTiles][kValueTiles][4];

__forceinline__ float minus_infinity() { return __uint_as_float(0xff800000); }

// The difference comes first: a mask's lowest float would overflow if it were scaled.
__forceinline__ float exp_of_difference(float a, float b) {
  if constexpr (kExact) return expf(a - b);
  float power = (a - b) * 1.44269504f;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
}

__forceinline__ void multiply_keys(Scores& scores, const char* queries, const char* keys) {
  const int own = threadIdx.x % 32 / 4 * KeyTile::kPitch + threadIdx.x % 4 * 16;
  const auto chunk_at = [&](const char* tile, int row, int chunk) {
    return *reinterpret_cast<const uint4*>(tile + own + row * KeyTile::kPitch + chunk * kChunkBytes);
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

// The sums of one `mma` already lie as the first operand of the next.
__forceinline__ void multiply_values(Results& results, const Scores& weights, const char* values) {
  constexpr int kTilesAtOnce = 4 / kOperandBytes;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int j = 0; j < kKeyTiles; j += kTilesAtOnce) {
    uint4 rows[kRowTiles];
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) {
      const float (&p)[4] = weights[i][j], (&next)[4] = weights[i][j + kTilesAtOnce - 1];
      rows[i] = kOperandBytes == 2
                    ? uint4{operand_word(p[0], p[1]), operand_word(p[2], p[3]), operand_word(next[0], next[1]),
                            operand_word(next[2], next[3])}
                    : uint4{operand_word(p[0]), operand_word(p[2]), operand_word(p[1]), operand_word(p[3])};
    }
#pragma unroll
    for (int tile = 0; tile < kValueTiles; tile += 2) {
      uint4 b;
      if constexpr (kOperandBytes == 2) {
        b = load_transposed(shared_address(values + (8 * j + lane % 16) * ValueTile::kPitch + (tile + lane / 16) * 16));
      } else {
        const auto at = [&](int key, int column) {
          return reinterpret_cast<const unsigned*>(values + (8 * j + lane % 4 * 2 + key) *
                                                                ValueTile::kPitch)[8 * column + lane / 4];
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

// One query, as one of the four lanes that share it sees it. It has columns 2 * half and 2 * half + 1 of each tile.
struct Query {
  Score score;
  int visible;  // How many keys it sees.
  float peak = minus_infinity(), total = 0;

  template <bool AtEdge>
  __forceinline__ void weigh(const Arguments& a, int half, int first_key, float (&scores)[kKeyTiles][4],
                             float (&results)[kValueTiles][4]) {
    float new_peak = peak;
#pragma unroll
    for (int j = 0; j < 2 * kKeyTiles; ++j) {
      const int key = first_key + j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2;
      float& value = scores[j / 2][2 * half + j % 2];
      value = score(a, AtEdge ? min(key, int(key_count(a)) - 1) : key, value);
      if (AtEdge && key >= visible) value = minus_infinity();
      new_peak = fmaxf(new_peak, value);
    }
    new_peak = fmaxf(new_peak, __shfl_xor_sync(kWholeWarp, new_peak, 1));
    new_peak = fmaxf(new_peak, __shfl_xor_sync(kWholeWarp, new_peak, 2));
    const float base = new_peak == minus_infinity() ? 0 : new_peak;
    const float shrink = exp_of_difference(peak, base);
    peak = new_peak;
    total *= shrink;
#pragma unroll
    for (int j = 0; j < 2 * kKeyTiles; ++j) {
      float& value = scores[j / 2][2 * half + j % 2];
      value = exp_of_difference(value, base);
      total += value;
    }
#pragma unroll
    for (int j = 0; j < 2 * kValueTiles; ++j) results[j / 2][2 * half + j % 2] *= shrink;
  }

  __forceinline__ void finish(const Arguments& a, int half, Index head, int query,
                              const float (&results)[kValueTiles][4]) {
    constexpr int kVector = 2 - kValues % 2;
    total += __shfl_xor_sync(kWholeWarp, total, 1);
    total += __shfl_xor_sync(kWholeWarp, total, 2);
    if (query >= query_count(a)) return;
    const float share = total == 0 && (kZeroesMaskedRows || key_count(a) == 0) ? 0 : 1 / total;
    const Row row(a, head, query);
#pragma unroll
    for (int j = 0; j < 2 * kValueTiles; j += kVector) {
      const int column = j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2;
      if (column >= kValues) continue;
      float values[kVector];
#pragma unroll
      for (int i = 0; i < kVector; ++i) values[i] = results[j / 2][2 * half + j % 2 + i] * share;
      Epilogue<kVector> epilogue;
      epilogue.fetch(a, row, column);
      epilogue.finish(a, row, column, values);
    }
  }
};

extern "C" __global__ void __launch_bounds__(kThreads, 1) fusible_kernel(const __grid_constant__ Arguments a) {
  const unsigned blocks_of_a_head = ceil_div(query_count(a), kBlockQueries);
  const Index head = blockIdx.x / blocks_of_a_head;
  // Later queries see more keys, so they start first.
  const int top = (blocks_of_a_head - 1 - blockIdx.x % blocks_of_a_head) * kBlockQueries;
  const int in_block = threadIdx.x / 32 * 16 * kRowTiles;
  const auto query_at = [&](int i) { return top + in_block + 8 * i + threadIdx.x % 32 / 4; };
  const auto visible_to = [&](int query) -> int {
    return kCausal ? greater(lesser(query + causal_offset(a) + 1, key_count(a)), 0) : key_count(a);
  };
  const int keys = visible_to(top + kBlockQueries - 1);
  const auto keys_at = [](int first) {
    return shared_memory + QueryTile::kBytes + first / kKeys % 2 * (KeyTile::kBytes + ValueTile::kBytes);
  };
  const auto request = [&](int first) {
    if (first >= keys) return;
    KeyTile::request(a, keys_at(first), head, first, keys);
    ValueTile::request(a, keys_at(first) + KeyTile::kBytes, head, first, keys);
    commit_copies();
  };

  Query queries[2 * kRowTiles];
#pragma unroll
  for (int i = 0; i < 2 * kRowTiles; ++i)
    queries[i] = {Score(a, head, lesser(query_at(i), query_count(a) - 1)), visible_to(query_at(i))};
  wait_for_kernel_ahead();
  if (keys > 0) QueryTile::request(a, shared_memory, head, top, query_count(a));
  request(0);

  Results results = {};
#pragma unroll 1
  for (int first = 0; first < keys; first += kKeys) {
    wait_for_copies<0>();
    __syncthreads();
    request(first + kKeys);
    Scores scores = {};
    multiply_keys(scores, shared_memory + in_block * QueryTile::kPitch, keys_at(first));
    if (first + kKeys <= visible_to(top + in_block)) {
#pragma unroll
      for (int i = 0; i < 2 * kRowTiles; ++i) queries[i].weigh<false>(a, i % 2, first, scores[i / 2], results[i / 2]);
    } else {
#pragma unroll
      for (int i = 0; i < 2 * kRowTiles; ++i) queries[i].weigh<true>(a, i % 2, first, scores[i / 2], results[i / 2]);
    }
    multiply_values(results, scores, keys_at(first) + KeyTile::kBytes);
  }
#pragma unroll
  for (int i = 0; i < 2 * kRowTiles; ++i) queries[i].finish(a, i % 2, head, query_at(i), results[i / 2]);
}
