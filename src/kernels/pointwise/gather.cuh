// The anchor of a gather. Needs gathered_size, gathered_stride and kStrideDivisor.

template <int Count>
__forceinline__ void read_anchor(const Arguments& a, Index row, Index first, AnchorValue (&values)[Count]) {
  using Data = Input<0>;
  using Indices = Input<1>;
  // Elements that share an index are read together.
  constexpr int kPiece = Indices::kRepeats ? lesser(kPieceOf<Indices, Count>, kStrideDivisor) : 1;
  const Index size = gathered_size(a);
#pragma unroll
  for (int i = 0; i < Count; i += kPiece) {
    Index index = load_at<Indices>(a, Indices::offset(a, 0, row, first + i));
    if (index < 0) index += size;
    if (index < 0 || index >= size) report_fault(a);
    AnchorValue piece[kPiece] = {};
    if (size > 0)
      load<Data>(a, Data::offset(a, 0, row, 0) + greater(lesser(index, size - 1), 0) * gathered_stride(a), first + i,
                 piece);
#pragma unroll
    for (int j = 0; j < kPiece; ++j) values[i + j] = piece[j];
  }
}
