// A block has a row. It finds the last wanted element bit by bit, collects those up to it in the scratch memory, and
// sorts only them. Needs kThreads, kDescending, column_count and wanted_count.

// No two are equal, so the order in which they are collected does not show.
struct Entry {
  Bits64 key;
  Index position;

  __forceinline__ bool operator<(const Entry& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

constexpr int kKeyBits = 8 * sizeof(Element);

// Unsigned numbers in the wanted order. Both zeros are one key, and so are all NaNs.
template <class T>
__forceinline__ Bits64 key_of(T value) {
  constexpr Bits64 kSign = Bits64(1) << (kKeyBits - 1), kAll = kSign + (kSign - 1);
  Bits64 key;
  if constexpr (Real<T>) {
    key = kSame<T, float> ? Bits64(__float_as_uint(value)) : Bits64(__double_as_longlong(value));
    key = value != value ? kAll : value < 0 ? ~key : key | kSign;
  } else {
    key = Bits64(value) ^ (T(-1) > 0 ? 0 : kSign);
  }
  return (kDescending ? ~key : key) & kAll;
}

__forceinline__ Entry entry_at(const Arguments& a, Index column) {
  return {key_of(element_at<Input<0>>(a, blockIdx.x, column)), column};
}

// Visits the entries below `limit`, each with a number of its own, and counts them.
template <class Visit>
__forceinline__ Index count_below(const Arguments& a, Entry limit, Visit visit) {
  unsigned* count = reinterpret_cast<unsigned*>(shared_memory);
  __syncthreads();
  if (threadIdx.x == 0) *count = 0;
  __syncthreads();
  for (Index column = threadIdx.x; column < column_count(a); column += kThreads) {
    const Entry entry = entry_at(a, column);
    if (entry < limit) visit(entry, atomicAdd(count, 1));
  }
  __syncthreads();
  return *count;
}

// The least entry that all wanted ones are below.
__forceinline__ Entry find_limit(const Arguments& a) {
  if (wanted_count(a) == column_count(a)) return {~Bits64(0), column_count(a)};
  Entry limit = {0, 0};
  const auto raise = [&](Entry higher) {
    if (count_below(a, higher, [](Entry, unsigned) {}) <= wanted_count(a)) limit = higher;
  };
  for (int bit = kKeyBits - 1; bit >= 0; --bit) raise({limit.key | Bits64(1) << bit, 0});
  for (int bit = 63 - __clzll(column_count(a)); bit >= 0; --bit) raise({limit.key, limit.position | Index(1) << bit});
  return limit;
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) fusible_kernel(const __grid_constant__ Arguments a) {
  wait_for_kernel_ahead(a);
  const Index wanted = wanted_count(a);
  if (wanted == 0) return;
  Entry* entries = reinterpret_cast<Entry*>(a.scratch) + blockIdx.x * wanted;
  count_below(a, find_limit(a), [&](Entry entry, unsigned number) { entries[number] = entry; });

  // A bitonic network in which all comparisons point one way, so that missing entries can count as the greatest.
  const auto exchange = [&](Index partner_bits) {
    for (Index i = threadIdx.x; i < wanted; i += kThreads) {
      const Index partner = i ^ partner_bits;
      if (partner < i || partner >= wanted) continue;
      const Entry low = entries[i], high = entries[partner];
      if (low < high) continue;
      entries[i] = high;
      entries[partner] = low;
    }
    __syncthreads();
  };
  for (Index half = 1; half < wanted; half *= 2) {
    exchange(2 * half - 1);
    for (Index distance = half / 2; distance > 0; distance /= 2) exchange(distance);
  }
  for (Index i = threadIdx.x; i < wanted; i += kThreads) set_result(a, blockIdx.x, i, entries[i].position);
}
