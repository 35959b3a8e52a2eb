// Attention on the copy engine and `wgmma`. A block stays for many tasks, each kBlockQueries queries of one head. One
// thread loads; each of kGroups warpgroups takes 64 queries through all keys, and weighs while the others multiply.
// With kSplits, a block has only its share of one task.
// Needs KeyShare, kDepth, kQueryStages, kStages, kBlocksAtOnce, kRegisters, locate_head, and wgmma().

// A tile lies as blocks of 128 bytes of each row, one after another.
constexpr int tile_bytes(int rows, int columns) { return rows * 128 * ceil_div(columns, 64); }
constexpr int kQueryBytes = tile_bytes(kBlockQueries, kDepth),
              kStageBytes = tile_bytes(kKeys, greater(kDepth, kValues));
constexpr int kBarriersAt = kQueryStages * kQueryBytes + kStages * kStageBytes;

using QueryRing = Ring<kQueryStages, kQueryBytes, 0, kBarriersAt>;
// Keys and values take its stages in turn.
using KeyRing = Ring<kStages, kStageBytes, kQueryStages * kQueryBytes, kBarriersAt + 16 * kQueryStages>;

struct TensorMaps {
  TensorMap queries, keys, values;
};

// Calls visit(head, first query, first key, end of the keys) for this block's tasks.
template <class Visit>
__forceinline__ void for_each_task(const Arguments& a, Visit visit) {
  const unsigned of_a_head = ceil_div(query_count(a), kBlockQueries), count = head_count(a) * of_a_head;
  // Later queries see more keys. A block takes a late task together with an early one, so that all have equal work.
  const bool pairs = kCausal && kSplits == 1 && count > gridDim.x;
  const KeyShare share(a);
#pragma unroll 1
  for (unsigned task = share.task << pairs; task < count; task += !pairs          ? gridDim.x
                                                                  : task % 2 == 0 ? 1
                                                                                  : 2 * gridDim.x - 1) {
    const unsigned turn = task % of_a_head;
    const int top = (turn % 2 == 0 ? of_a_head - 1 - turn / 2 : turn / 2) * kBlockQueries;
    const int keys = keys_visible_to(a, top + kBlockQueries - 1);
    visit(task / of_a_head, top, share.first_key(keys), share.end_of_keys(keys));
    if (kSplits > 1) break;
  }
}

// Zeros fill it past the end of a row and of the tensor.
template <class A, int Rows, int Columns, class AnyRing>
__forceinline__ void load_tile(const Arguments& a, AnyRing& ring, const TensorMap& map, unsigned head, int first) {
  ring.fill(tile_bytes(Rows, Columns), [&](unsigned to, Barrier done) {
    int at[5] = {0, first};
    locate_head(A{}, a, head, at + 2);
#pragma unroll
    for (; at[0] < Columns; at[0] += 64) copy_box<1>(to + tile_bytes(Rows, at[0]), done, &map, at);
  });
}

__forceinline__ void produce(const Arguments& a, const TensorMaps& maps) {
  QueryRing queries;
  KeyRing stages;
  for_each_task(a, [&](unsigned head, int top, int first, int end) {
    if (first < end) load_tile<Input<0>, kBlockQueries, kDepth>(a, queries, maps.queries, head, top);
#pragma unroll 1
    for (; first < end; first += kKeys) {
      load_tile<Input<1>, kKeys, kDepth>(a, stages, maps.keys, head, first);
      load_tile<Input<2>, kKeys, kValues>(a, stages, maps.values, head, first);
    }
  });
}

struct Consumer {
  QueryRing queries;
  KeyRing stages;
  unsigned warp = warp_number(), group = warp / 4;

  // Left to themselves, the groups would all multiply at once, and then all weigh.
  __forceinline__ void wait_for_turn() const {
    if constexpr (kGroups > 1) sync_named<256>(1 + group);
  }
  __forceinline__ void pass_turn() const {
    if constexpr (kGroups > 1) arrive_named<256>(1 + (group + 1) % kGroups);
  }

  // The values of one tile and the keys of the next, so that one wait serves both.
  template <bool Values, bool Keys>
  __forceinline__ void multiply(Results& results, Weights& weights, Scores& scores, unsigned query_tile) {
    const KeyRing values = Values ? stages.take() : stages, keys = Keys ? stages.take() : stages;
    const Bits64 q = describe(query_tile), k = describe(keys.tiles()), v = describe(values.tiles(), kKeys * 128);
    if constexpr (Values) pin(results), pin(weights);
    wait_for_turn();
    begin_wgmma();
#pragma unroll
    for (int j = 0; j < (Values ? kKeys / 16 : 0); ++j) wgmma(results, weights[j], v + 128 * j);
    unroll<Keys ? ceil_div(kDepth, 16) : 0>([&]<int Step>(Number<Step>) {
      const auto in_tile = [](int rows) { return tile_bytes(rows, Step / 4 * 64) / 16 + Step % 4 * 2; };
      wgmma<(Step > 0)>(scores, q + in_tile(kBlockQueries), k + in_tile(kKeys));
    });
    commit_wgmma();
    pass_turn();
    wait_for_wgmma<0>();
    if constexpr (Values) pin(results), values.release();
    if constexpr (Keys) pin(scores), keys.release();
  }

  __forceinline__ void run_task(const Arguments& a, unsigned head, int block_top, int done, int block_end) {
    const int top = block_top + 64 * group;
    const int end = top < int(query_count(a)) ? min(keys_visible_to(a, top + 63), block_end) : 0;
    Softmax softmax;
    softmax.start(a, head, top + warp % 4 * 16);
    Results results = {};
    if (done < block_end) {
      const QueryRing own = queries.take();
      const unsigned query_tile = own.tiles() + group * 64 * 128;
      if (done < end) {
        Scores scores;
        Weights weights;
        multiply<false, true>(results, weights, scores, query_tile);
#pragma unroll 1
        for (;;) {
          softmax.weigh(a, done, scores, results, weights);
          if ((done += kKeys) >= end) break;
          multiply<true, true>(results, weights, scores, query_tile);
        }
        own.release();
        multiply<true, false>(results, weights, scores, query_tile);
      } else {
        own.release(), wait_for_turn(), pass_turn();
      }
      // Keys that only the other groups see.
      for (; done < block_end; done += kKeys)
        stages.take().release(), stages.take().release(), wait_for_turn(), pass_turn();
    }
    static_assert(kSplits == 1 || kGroups == 1);
    KeyShare(a).finish<128>(a, head, block_top, softmax, results);
  }
};

extern "C" __global__ void __launch_bounds__(128 * (kGroups + 1), kBlocksAtOnce)
    fusible_kernel(const __grid_constant__ Arguments a, const __grid_constant__ TensorMaps maps) {
  QueryRing::prepare(4 * kGroups), KeyRing::prepare(4 * kGroups);
  if (threadIdx.x == 32) prefetch_map(maps.queries), prefetch_map(maps.keys), prefetch_map(maps.values);
  __syncthreads();
  wait_for_kernel_ahead(a);
  split_roles<kGroups, (kGroups * kBlocksAtOnce > 1 ? kRegisters : 0)>(
      [&] { produce(a, maps); },
      [&] {
        Consumer consumer;
        if (consumer.group == kGroups - 1) consumer.pass_turn();
        for_each_task(a, [&](auto... task) { consumer.run_task(a, task...); });
      });
}
