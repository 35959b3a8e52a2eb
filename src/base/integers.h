#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "base/error.h"

namespace fusible {

using std::int64_t;

/// For a >= 0 and b > 0.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("a size overflows 64 bits ({} + {})", a, b);
  return sum;
}

inline int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("a size overflows 64 bits ({} x {})", a, b);
  return product;
}

/// 0, 1, ..., count - 1.
inline std::vector<int64_t> first_integers(int64_t count) {
  std::vector<int64_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

}  // namespace fusible
