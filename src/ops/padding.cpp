#include "ops/padding.h"

#include <algorithm>

#include "ops/formulas.h"
#include "ops/windows.h"

namespace fusible {
namespace {

Dims positive_parts(Dims amounts) {
  for (Dim& amount : amounts) amount = max(amount, 0);
  return amounts;
}

Value crop(Builder& b, Value x, const Dims& before, const Dims& after) {
  require(std::ssize(before) == b.rank(x) && after.size() == before.size(), "needs two pads for each axis");
  for (int axis = 0; axis < b.rank(x); ++axis) {
    const Dim start = max(0 - before[axis], 0);
    const Dim removed = start + max(0 - after[axis], 0);
    const Dim size = b.shape(x)[axis] - removed;
    // As one term, or pads that depend on data would make the number of elements a very long formula.
    x = b.slice(x, axis, start, removed.is_constant() ? size : max(size, 0));
  }
  return x;
}

// The element that each place of a padded axis repeats.
Value find_sources(Builder& b, Border border, const Dim& size, const Dim& before, const Dim& after) {
  return b.map({b.positions_along({before + size + after}, 0), b.size(before), b.size(size)}, [&](auto in) {
    const Expr place = in[0] - in[1];
    const Expr last = in[2] - 1;
    if (border == Border::kEdge) return clamp(place, 0, last);
    return border == Border::kWrap ? formulas::floored_remainder(place, in[2])
                                   : last - abs(abs(place) % (last * 2) - last);
  });
}

// As PyTorch and ONNX Runtime do, it refuses to reflect more than once.
Value with_mirror_images(Builder& b, Value x, int64_t axis, const Dim& before, const Dim& after) {
  const Dim size = b.shape(x)[axis];
  b.require_size(max(max(before, after) + 1 - size, 0), 0,
                 "the amount by which the input is too short to be reflected");
  std::vector parts{x};
  if (before != 0) parts.insert(parts.begin(), b.slice(x, axis, before, before, -1));
  if (after != 0) parts.push_back(b.slice(x, axis, size - 2, after, -1));
  return b.concat(parts, axis);
}

}  // namespace

Value add_constant_padding(Builder& b, Value x, const Dims& before, const Dims& after, Value fill) {
  const ops::Pad pad{positive_parts(before), positive_parts(after)};
  const Dims none(before.size());
  return crop(b, pad.before == none && pad.after == none ? x : b.add(pad, {x, fill}), before, after);
}

Value add_repeating_padding(Builder& b, Value x, const Dims& before, const Dims& after, Border border) {
  x = crop(b, x, before, after);
  for (int axis = 0; axis < b.rank(x); ++axis) {
    const Dim first = max(before[axis], 0);
    const Dim last = max(after[axis], 0);
    const Dim size = b.shape(x)[axis];
    if (first == 0 && last == 0) continue;
    // Indices that depend on a dynamic size would take launches of their own.
    const bool copies = border == Border::kReflect && !size.is_constant() && is_static(Dims{first, last});
    x = copies ? with_mirror_images(b, x, axis, first, last)
               : b.gather(x, find_sources(b, border, size, first, last), axis);
  }
  return x;
}

}  // namespace fusible
