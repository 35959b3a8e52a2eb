// Attention on `cp.async` and `mma.sync`. A block takes kBlockQueries queries of one head through its keys.
// Needs KeyShare, tile.cuh, kSharedBytes and kBlocksAtOnce.

static_assert(QueryLayout::kBytes + 2 * (KeyLayout::kBytes + ValueLayout::kBytes) <= kSharedBytes);

__forceinline__ void multiply_keys(Scores (&scores)[kRowTiles], const char* block_queries, const char* keys) {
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

__forceinline__ void multiply_values(Results (&results)[kRowTiles], const Weights (&weights)[kRowTiles],
                                     const char* values) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int j = 0; j < kKeyTiles; j += kTilesAtOnce) {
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
        mma(results[i][tile], weights[i][j / kTilesAtOnce], b.x, b.y);
        mma(results[i][tile + 1], weights[i][j / kTilesAtOnce], b.z, b.w);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksAtOnce)
    fusible_kernel(const __grid_constant__ Arguments a) {
  const unsigned blocks_of_a_head = ceil_div(query_count(a), kBlockQueries);
  const KeyShare share(a);
  const Index head = share.task / blocks_of_a_head;
  // Later queries see more keys, so they start first.
  const int top = (blocks_of_a_head - 1 - share.task % blocks_of_a_head) * kBlockQueries;
  const int visible = keys_visible_to(a, top + kBlockQueries - 1);
  const int start = share.first_key(visible), keys = share.end_of_keys(visible);
  const auto keys_at = [](int first) {
    return shared_memory + QueryLayout::kBytes + first / kKeys % 2 * (KeyLayout::kBytes + ValueLayout::kBytes);
  };
  const auto request = [&](int first) {
    if (first >= keys) return;
    request_tile<Input<1>, kDepth, KeyLayout>(a, keys_at(first), head, first, keys);
    request_tile<Input<2>, kValues, ValueLayout>(a, keys_at(first) + KeyLayout::kBytes, head, first, keys);
    commit_copies();
  };

  Softmax softmaxes[kRowTiles];
#pragma unroll
  for (int i = 0; i < kRowTiles; ++i) softmaxes[i].start(a, head, top + 16 * (threadIdx.x / 32 * kRowTiles + i));
  wait_for_kernel_ahead(a);
  if (keys > start) request_tile<Input<0>, kDepth, QueryLayout>(a, shared_memory, head, top, query_count(a));
  request(start);

  Results results[kRowTiles] = {};
#pragma unroll 1
  for (int first = start; first < keys; first += kKeys) {
    wait_for_copies<0>();
    if (first == start) round_tile<QueryLayout>(shared_memory);
    round_tile<KeyLayout>(keys_at(first));
    round_tile<ValueLayout>(keys_at(first) + KeyLayout::kBytes);
    __syncthreads();
    request(first + kKeys);
    Scores scores[kRowTiles] = {};
    multiply_keys(scores, shared_memory, keys_at(first));
    Weights weights[kRowTiles];
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) softmaxes[i].weigh(a, first, scores[i], results[i], weights[i]);
    multiply_values(results, weights, keys_at(first) + KeyLayout::kBytes);
  }
  static_assert(kSplits == 1 || kRowTiles == 1);
#pragma unroll
  for (int i = 0; i < kRowTiles; ++i) share.finish<kThreads>(a, head, top, softmaxes[i], results[i]);
}
