// Where there are too few tasks to fill the card, up to kSplits blocks share out a task's keys. Each leaves its softmax
// in the scratch memory, and the last to finish joins them, in a fixed order.
// Needs Softmax, kSplits, kBlockQueries and head_count.

struct KeyShare {
  // For each query: its results, its peak and its total.
  static constexpr int kPitch = 8 * kValueTiles + 4;
  unsigned count, task;

  __forceinline__ explicit KeyShare(const Arguments& a)
      : count(kSplits > 1 ? gridDim.x / unsigned(head_count(a) * ceil_div(query_count(a), kBlockQueries)) : 1),
        task(blockIdx.x / count) {}

  // Of so many keys.
  __forceinline__ int first_key(int keys) const { return kSplits > 1 ? bound(keys, blockIdx.x % count) : 0; }
  __forceinline__ int end_of_keys(int keys) const { return kSplits > 1 ? bound(keys, blockIdx.x % count + 1) : keys; }

  // For all of a block's first Threads threads.
  template <int Threads>
  __forceinline__ void finish(const Arguments& a, Index head, int top, Softmax& softmax, const Results& results) const {
    if (kSplits == 1 || count == 1) return softmax.finish(a, head, results);
    leave(a, top, softmax, results);
    if (!is_last<Threads>(a)) return;
    constexpr int kVector = lesser(kValues & -kValues, 4), kPieces = kValues / kVector;
    const int pieces = min(kBlockQueries, int(query_count(a)) - top) * kPieces;
#pragma unroll(kSplits <= 4 ? 2 : 1)
    for (int piece = threadIdx.x; piece < pieces; piece += Threads)
      join<kVector>(a, head, top, piece / kPieces, piece % kPieces * kVector);
  }

 private:
  __forceinline__ int bound(int keys, unsigned share) const {
    return min(unsigned(keys + kKeys - 1) / kKeys * share / count * kKeys, unsigned(keys));
  }

  __forceinline__ static float* state_of(const Arguments& a, unsigned block, int query) {
    return reinterpret_cast<float*>(a.scratch) +
           (block * unsigned(lesser(query_count(a), kBlockQueries)) + query) * kPitch;
  }

  __forceinline__ static void leave(const Arguments& a, int top, const Softmax& softmax, const Results& results) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float* state = state_of(a, blockIdx.x, softmax.query(i) - top) + threadIdx.x % 4 * 2;
      const bool exists = softmax.query(i) < int(query_count(a));
#pragma unroll
      for (int j = 0; j < kValueTiles; ++j) write(state + 8 * j, {results[j][2 * i], results[j][2 * i + 1]}, exists);
      write(state + 8 * kValueTiles, {softmax.peaks[i], softmax.total(i)}, exists && threadIdx.x % 4 == 0);
    }
  }

  // The counter wraps around, and so is ready for the next launch.
  template <int Threads>
  __forceinline__ bool is_last(const Arguments& a) const {
    sync_named<Threads>(1);
    bool last = false;
    if (threadIdx.x == 0) {
      fence_device();
      last = atomicInc(a.counters + 1 + task, count - 1) == count - 1;
      fence_device();
    }
    return any_named<Threads>(1, last);
  }

  template <int Vector>
  __forceinline__ void join(const Arguments& a, Index head, int top, int query, int column) const {
    const Row row(a, head, top + query);
    Epilogue<Vector> epilogue;
    epilogue.fetch(a, row, column);
    float states[kSplits][2], parts[kSplits][Vector], peak = minus_infinity();
#pragma unroll
    for (unsigned i = 0; i < kSplits; ++i) {
      const float* state = state_of(a, task * count + min(i, count - 1), query);
      read<false>(state + 8 * kValueTiles, states[i]), read<false>(state + column, parts[i]);
      peak = fmaxf(peak, states[i][0]);
    }
    float total = 0, sums[Vector] = {};
#pragma unroll
    for (unsigned i = 0; i < kSplits; ++i) {
      const float weight = i < count ? weight_of(states[i][0] - base_of(peak)) : 0;
      total += weight * states[i][1];
#pragma unroll
      for (int j = 0; j < Vector; ++j) sums[j] += i < count ? weight * parts[i][j] : 0;
    }
#pragma unroll
    for (float& sum : sums) sum *= inverse_of_total(a, total);
    epilogue.finish(a, row, column, sums);
  }
};
