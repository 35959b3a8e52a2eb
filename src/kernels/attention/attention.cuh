// Attention. A block takes kBlockQueries queries of one head through all keys, kKeys at a time; scores and
// probabilities never leave the registers. Needs kCausal, causal_offset, kSharedBytes and kBlocksAtOnce.

static_assert(QueryLayout::kBytes + 2 * (KeyLayout::kBytes + ValueLayout::kBytes) <= kSharedBytes);

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksAtOnce)
    fusible_kernel(const __grid_constant__ Arguments a) {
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
    return shared_memory + QueryLayout::kBytes + first / kKeys % 2 * (KeyLayout::kBytes + ValueLayout::kBytes);
  };
  const auto request = [&](int first) {
    if (first >= keys) return;
    request_tile<Input<1>, kDepth, KeyLayout>(a, keys_at(first), head, first, keys);
    request_tile<Input<2>, kValues, ValueLayout>(a, keys_at(first) + KeyLayout::kBytes, head, first, keys);
    commit_copies();
  };

  Query queries[2 * kRowTiles];
#pragma unroll
  for (int i = 0; i < 2 * kRowTiles; ++i)
    queries[i] = {Score(a, head, lesser(query_at(i), query_count(a) - 1)), visible_to(query_at(i))};
  wait_for_kernel_ahead();
  if (keys > 0) request_tile<Input<0>, kDepth, QueryLayout>(a, shared_memory, head, top, query_count(a));
  request(0);

  Results results = {};
#pragma unroll 1
  for (int first = 0; first < keys; first += kKeys) {
    wait_for_copies<0>();
    if (first == 0) round_tile<QueryLayout>(shared_memory);
    round_tile<KeyLayout>(keys_at(first));
    round_tile<ValueLayout>(keys_at(first) + KeyLayout::kBytes);
    publish_tiles();
    request(first + kKeys);
    Scores scores = {};
    multiply_keys(scores, shared_memory, keys_at(first));
    if (first + kKeys <= visible_to(top + in_block)) {
#pragma unroll
      for (int i = 0; i < 2 * kRowTiles; ++i) queries[i].weigh<false>(a, i % 2, first, scores[i / 2], results[i / 2]);
    } else {
#pragma unroll
      for (int i = 0; i < 2 * kRowTiles; ++i) queries[i].weigh<true>(a, i % 2, first, scores[i / 2], results[i / 2]);
    }
    multiply_values(results, scores, keys_at(first) + KeyLayout::kBytes);
  }
#pragma unroll
  for (int i = 0; i < 2 * kRowTiles; ++i) queries[i].finish(a, i % 2, head, query_at(i), results[i / 2]);
}
