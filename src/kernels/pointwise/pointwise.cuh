// Runs a tile program over a domain that has been flattened to one axis.
// Needs kThreads, kVector, element_count, Epilogue, and read_anchor, which gives the program's first input.

template <int Count>
__forceinline__ void compute(const Arguments& a, Index first) {
  const Row row(a, 0, 0);
  Epilogue<Count> epilogue;
  epilogue.fetch(a, row, first);
  AnchorValue values[Count];
  read_anchor(a, 0, first, values);
  epilogue.finish(a, row, first, values);
}

extern "C" __global__ void __launch_bounds__(kThreads) fusible_kernel(const __grid_constant__ Arguments a) {
  wait_for_kernel_ahead(a);
  const Index first = (Index(blockIdx.x) * kThreads + threadIdx.x) * kVector;
  if (first + kVector <= element_count(a)) return compute<kVector>(a, first);
#pragma unroll 1
  for (Index i = first; i < element_count(a); ++i) compute<1>(a, i);
}
