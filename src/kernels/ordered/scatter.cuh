// Each element of the result belongs to one thread, which applies its updates in their order. So no sum needs atomics,
// but every block reads all positions. Needs kThreads, row_count, column_count, update_count and block_share.

extern "C" __global__ void __launch_bounds__(kThreads) fusible_kernel(const __grid_constant__ Arguments a) {
  using Positions = Input<1>;
  wait_for_kernel_ahead(a);
  const Index width = column_count(a);
  const Index begin = blockIdx.x * block_share(a), end = lesser(begin + block_share(a), row_count(a) * width);
  for (Index i = begin + threadIdx.x; i < end; i += kThreads) {
    set_result(a, over(i, width), modulo(i, width), element_at<Input<0>>(a, over(i, width), modulo(i, width)));
  }

  Index* rows = reinterpret_cast<Index*>(shared_memory);
  unsigned* hits = reinterpret_cast<unsigned*>(rows + kThreads);
  for (Index first = 0; first < update_count(a); first += kThreads) {
    const Index own = first + threadIdx.x;
    const Index position = own < update_count(a) ? load_at<Positions>(a, Positions::offset(a, own)) : -1;
    const bool is_valid = position >= 0 && position < row_count(a);
    if (own < update_count(a) && !is_valid) report_fault(a);
    const bool is_hit = is_valid && position * width < end && (position + 1) * width > begin;
    if (!__syncthreads_or(is_hit)) continue;
    rows[threadIdx.x] = position;
    const unsigned warp_hits = __ballot_sync(kWholeWarp, is_hit);
    if (threadIdx.x % 32 == 0) hits[threadIdx.x / 32] = warp_hits;
    __syncthreads();

    for (int warp = 0; warp < kThreads / 32; ++warp) {
      for (unsigned left = hits[warp]; left != 0; left &= left - 1) {
        const int number = warp * 32 + __ffs(left) - 1;
        const Index row = rows[number], start = greater(row * width, begin), stop = lesser((row + 1) * width, end);
        for (Index i = start + ((begin + threadIdx.x - start) & (kThreads - 1)); i < stop; i += kThreads) {
          const Index column = i - row * width;
          // Stores are assembly that the compiler does not know to write memory.
          asm volatile("" ::: "memory");
          set_result(a, row, column,
                     combine(element_at<Store<0>>(a, row, column), element_at<Input<2>>(a, first + number, column)));
        }
      }
    }
  }
}
