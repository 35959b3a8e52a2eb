// The elements of a kernel whose first operand and whose store are matrices. Needs kCombine, an ops::Combine.

using Element = Value<Input<0>>;

template <class A>
__forceinline__ Value<A> element_at(const Arguments& a, Index row, Index column) {
  return load_at<A>(a, A::offset(a, row, column));
}

__forceinline__ void set_result(const Arguments& a, Index row, Index column, Value<Store<0>> value) {
  store_at<Store<0>>(a, Store<0>::offset(a, row, column), value);
}

template <class T>
__forceinline__ T combine(T earlier, T later) {
  if constexpr (kCombine == 1) later = op::add(earlier, later);
  if constexpr (kCombine == 2) later = op::multiply(earlier, later);
  if constexpr (kCombine == 3) later = op::minimum(earlier, later);
  if constexpr (kCombine == 4) later = op::maximum(earlier, later);
  if constexpr (kCombine == 5 && Real<T>) {
    later = op::maximum(earlier, later) + op::softplus(earlier == later ? T(0) : -op::abs(earlier - later));
  }
  return later;
}
