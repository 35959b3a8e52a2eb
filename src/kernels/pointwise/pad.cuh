// The anchor of a pad. Needs is_inside, and kTogether: so many neighbours are all inside, or all outside.

template <int Count>
__forceinline__ void read_anchor(const Arguments& a, Index, Index first, AnchorValue (&values)[Count]) {
  constexpr int kPiece = lesser(Count, kTogether);
  const AnchorValue fill = load_at<Input<1>>(a, 0);
#pragma unroll
  for (int i = 0; i < Count; i += kPiece) {
    AnchorValue piece[kPiece] = {};
    const bool inside = is_inside(a, first + i);
    if (inside) load<Input<0>>(a, 0, first + i, piece);
#pragma unroll
    for (int j = 0; j < kPiece; ++j) values[i + j] = inside ? piece[j] : fill;
  }
}
