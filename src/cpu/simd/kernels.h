// The loops that are built once for each instruction set. Every copy includes this header, so it holds no code.
#pragma once

#include <cstdint>
#include <span>

namespace fusible::cpu {

/// Computes `count` results from dense arrays, which the results do not overlap.
using Loop = void (*)(const void* const* operands, void* result, std::int64_t count);

/// sums[rows, columns] = a[rows, depth] x b, for a depth above 0. Pitches count floats.
struct Multiplication {
  const float* a;
  std::int64_t a_pitch;
  /// [panels, depth, panel_width], aligned, with the last panel padded.
  const float* b;
  float* sums;
  std::int64_t sums_pitch;
  std::int64_t rows, columns, depth;
};

struct Kernels {
  const char* name;
  std::int64_t panel_width;
  /// A sum's bits do not depend on its place, or on the numbers of rows and columns.
  void (*multiply)(const Multiplication&);
  /// On float32, within a few units in the last place.
  Loop exp, tanh, sigmoid;
  Loop f16_to_f32, f32_to_f16;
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
