// Rounds rows into the form that tensor cores read. kLanes lanes share a row.
// Needs kThreads, kLanes, kScaled, row_count, row_size and padded_size.

constexpr int kPiece = 4;

// Zeros past the row's end.
__forceinline__ void read_piece(const Arguments& a, Index row, Index first, float (&values)[kPiece]) {
  if (Input<0>::kRun > 1 && first + kPiece <= row_size(a)) return load<Input<0>>(a, row, first, values);
#pragma unroll
  for (int i = 0; i < kPiece; ++i) {
    values[i] = first + i < row_size(a) ? load_at<Input<0>>(a, row + Input<0>::column(a, first + i)) : 0;
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) fusible_kernel(const __grid_constant__ Arguments a) {
  // This much of a row stays in registers. The rest is read twice.
  constexpr int kHeld = 8;
  constexpr int kStride = kLanes * kPiece;
  wait_for_kernel_ahead(a);
  const Index own_row = Index(blockIdx.x) * (kThreads / kLanes) + threadIdx.x / kLanes;
  const Index row = lesser(own_row, row_count(a) - 1);
  const Index from = Input<0>::offset(a, row, 0);
  const int first = threadIdx.x % kLanes * kPiece;

  float held[kHeld][kPiece];
  const auto for_each_piece = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (i * kStride < padded_size(a) && first + i * kStride < padded_size(a)) visit(first + i * kStride, held[i]);
    }
#pragma unroll 4
    for (Index column = first + kHeld * kStride; column < padded_size(a); column += kStride) {
      float values[kPiece];
      read_piece(a, from, column, values);
      visit(column, values);
    }
  };
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (i * kStride < padded_size(a)) read_piece(a, from, first + i * kStride, held[i]);
  }

  float scale = 1;
  if constexpr (kScaled) {
    unsigned largest = 0;
    for_each_piece([&](Index, const float (&values)[kPiece]) {
#pragma unroll
      for (const float value : values) largest = max(largest, magnitude_of(value));
    });
#pragma unroll
    for (int lanes = kLanes / 2; lanes > 0; lanes /= 2)
      largest = max(largest, __shfl_xor_sync(kWholeWarp, largest, lanes));
    scale = fp16_scale_for(largest);
    using Scales = Store<kScaled>;
    if (first == 0 && row == own_row) store_at<Scales>(a, Scales::column(a, row), inverse_of_power_of_two(scale));
  }
  if (row != own_row) return;
  for_each_piece([&](Index column, const float (&values)[kPiece]) {
    unsigned words[kOperandBytes];
#pragma unroll
    for (int i = 0; i < kOperandBytes; ++i) {
      words[i] = kOperandBytes == 2 ? operand_word(values[2 * i % kPiece] * scale, values[(2 * i + 1) % kPiece] * scale)
                                    : operand_word(values[i]);
    }
    write(reinterpret_cast<unsigned*>(start_of<Store<0>>(a) + row * padded_size(a) + column), words);
  });
}
