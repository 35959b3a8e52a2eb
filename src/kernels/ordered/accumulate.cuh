// Running results along rows. A thread has a row to itself, or with kShared a block has.
// Needs that, kThreads, row_count and column_count.

__forceinline__ void accumulate_alone(const Arguments& a, Index row) {
  Element total = {};
  for (Index column = 0; column < column_count(a); ++column) {
    const Element element = element_at<Input<0>>(a, row, column);
    total = column == 0 ? element : combine(total, element);
    set_result(a, row, column, total);
  }
}

// Columns past the end repeat the last one. Only later columns depend on them.
__forceinline__ void accumulate_together(const Arguments& a, Index row) {
  constexpr int kRun = 4;
  Element* totals = reinterpret_cast<Element*>(shared_memory);
  const int thread = threadIdx.x;
  Element carried = {};
  for (Index start = 0; start < column_count(a); start += kThreads * kRun) {
    const Index first = start + thread * kRun;
    Element run[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] = element_at<Input<0>>(a, row, lesser(first + i, column_count(a) - 1));
    if (thread == 0 && start > 0) run[0] = combine(carried, run[0]);
#pragma unroll
    for (int i = 1; i < kRun; ++i) run[i] = combine(run[i - 1], run[i]);

    Element total = run[kRun - 1];
    for (int distance = 1; distance <= kThreads; distance *= 2) {
      __syncthreads();
      totals[thread] = total;
      __syncthreads();
      if (thread >= distance) total = combine(totals[thread - distance], total);
    }
    carried = totals[kThreads - 1];
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (first + i < column_count(a))
        set_result(a, row, first + i, thread == 0 ? run[i] : combine(totals[thread - 1], run[i]));
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) fusible_kernel(const __grid_constant__ Arguments a) {
  wait_for_kernel_ahead(a);
  const Index row = Index(blockIdx.x) * kThreads + threadIdx.x;
  if (kShared) {
    accumulate_together(a, blockIdx.x);
  } else if (row < row_count(a)) {
    accumulate_alone(a, row);
  }
}
