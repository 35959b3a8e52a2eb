// The loops that are built once for each instruction set. Every copy includes this header, so it holds no code.
#pragma once

#include <cstdint>
#include <span>

namespace fusible::cpu {

/// Computes `count` results from dense arrays, which the results do not overlap.
using Loop = void (*)(const void* const* operands, void* result, std::int64_t count);

/// Where a matrix probably lies, in bytes. It is only prefetched, so a wrong guess does no harm.
struct Hint {
  std::uintptr_t corner = 0;
  std::int64_t row_pitch = 0, column_pitch = 0;
};

/// sums[rows, columns] = a[rows, depth] x b, for a depth above 0. Pitches count floats.
struct Multiplication {
  const float* a;
  std::int64_t a_pitch;
  /// Panels of [depth, panel_width]. The last has only the vectors that it needs, or the columns if they are fewer than
  /// one vector. A vector's worth of floats after it may be read.
  const float* b;
  float* sums;
  std::int64_t sums_pitch;
  std::int64_t rows, columns, depth;
  /// What the caller reads or writes next, element for element with the sums. It arrives while they are made.
  Hint upcoming{};
};

/// sums[row, column] = the sum over taps of values[tap][offset + row * pitch + column] * weights[tap, column].
struct TapSum {
  const float* const* values;
  std::int64_t taps, offset, pitch;
  const float* weights;
  std::int64_t weights_pitch, rows, columns;
  /// Dense.
  float* sums;
};

struct Kernels {
  const char* name;
  /// In floats. Each is a power of two.
  std::int64_t vector_width, panel_width;
  /// A sum's bits do not depend on its place, or on the numbers of rows and columns.
  void (*multiply)(const Multiplication&);
  void (*sum_taps)(const TapSum&);
  /// to[way * pitch + i] = from[i * ways + way], for each i below `count`.
  void (*deinterleave)(const float* from, std::int64_t ways, std::int64_t count, float* to, std::int64_t pitch);
  /// The float32 instructions that recurrent cells spend their time in.
  Loop add, subtract, times, divide, minimum, maximum, lerp;
  /// On float32, within a few units in the last place.
  Loop exp, tanh, sigmoid, erf, sin, cos, log, expm1, softplus;
  /// On float32, exactly.
  Loop floor, ceil, round;
  Loop f16_to_f32, f32_to_f16, f32_to_i8, f32_to_u8, f32_to_i32;
  /// As kRowSum and kRowMax.
  float (*sum)(const float* values, std::int64_t count);
  float (*peak)(const float* values, std::int64_t count);
  /// In place, given the values' peak.
  void (*softmax)(float* values, std::int64_t count, float peak);
};

/// Those that this processor can run, fastest first.
std::span<const Kernels* const> supported_kernels();
const Kernels& kernels();

namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

}  // namespace fusible::cpu
