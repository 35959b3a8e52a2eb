// Ops that move elements and compute nothing. Axes are never negative.
#pragma once

#include "ir/op.h"

namespace fusible::ops {

struct Reshape {
  static constexpr std::string_view kName = "reshape";
  Dims shape;
  void attributes(auto&& visit) { visit("shape", shape); }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// Axis i of the result is axis perm[i] of the input.
struct Transpose {
  static constexpr std::string_view kName = "transpose";
  std::vector<int64_t> perm;
  void attributes(auto&& visit) { visit("perm", perm); }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// The `perm` that undoes this one.
std::vector<int64_t> inverse_order(std::span<const int64_t> perm);

/// Elements start, start + step, ... of an axis, `size` of them, all within it.
struct Slice {
  static constexpr std::string_view kName = "slice";
  int64_t axis = 0;
  Dim start, size;
  int64_t step = 1;
  void attributes(auto&& visit) {
    visit("axis", axis);
    visit("start", start);
    visit("size", size);
    visit("step", step);
  }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// Repeats axes of size 1, and keeps the rank. An expanded scalar is a splat, and is never stored.
struct Expand {
  static constexpr std::string_view kName = "expand";
  Dims shape;
  void attributes(auto&& visit) { visit("shape", shape); }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

struct Concat {
  static constexpr std::string_view kName = "concat";
  int64_t axis = 0;
  void attributes(auto&& visit) { visit("axis", axis); }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// Replaces an axis of input 0 by the axes of the indices in input 1. A negative index counts from the end.
struct Gather {
  static constexpr std::string_view kName = "gather";
  int64_t axis = 0;
  void attributes(auto&& visit) { visit("axis", axis); }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

}  // namespace fusible::ops
