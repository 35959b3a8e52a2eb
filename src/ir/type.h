#pragma once

#include <span>
#include <string>

#include "ir/dim.h"

namespace fusible {

struct TensorType {
  DType dtype = DType::kF32;
  Dims shape{};

  int rank() const { return static_cast<int>(shape.size()); }
  /// "f32[s0, 3]".
  std::string to_string(std::span<const std::string> names = {}) const {
    return std::string(short_name(dtype)) + fusible::to_string(shape, names);
  }
  bool operator==(const TensorType&) const = default;
};

/// An equality of sizes that could not be proved, and is checked when the sizes are known.
struct Requirement {
  Dim got, wanted;
  /// Whether `got` may also be 1.
  bool broadcasts = false;
  /// What `got` is, such as "the batch size of the initial state".
  std::string what{};

  bool holds(std::span<const int64_t> sizes) const {
    const int64_t value = got.evaluate(sizes);
    return value == wanted.evaluate(sizes) || (broadcasts && value == 1);
  }

  /// Throws where it does not hold.
  void check(std::span<const int64_t> sizes) const {
    if (holds(sizes)) return;
    const int64_t right = wanted.evaluate(sizes);
    fail("{} is {}, but must be {}{}", what, got.evaluate(sizes), right, broadcasts && right != 1 ? " or 1" : "");
  }
};

}  // namespace fusible
