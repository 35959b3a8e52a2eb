// Index maps: where in a buffer each element of a tensor lies.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/dim.h"

namespace fusible {

/// Strides count elements. They may be zero or negative.
struct Factor {
  Dim size, stride;
  bool operator==(const Factor&) const = default;
};

/// An axis whose index splits into factors, outermost first. One of size 1 has none.
using Axis = std::vector<Factor>;

Dim size_of(const Axis& axis);
/// The stride of an axis with at most one factor.
std::optional<Dim> single_stride(const Axis& axis);
/// The axes as one, in row-major order.
Axis merge_axes(std::span<const Axis> axes);

/// Layout ops compose into a view. Those that return an optional fail where only a copy can give the result.
struct View {
  std::vector<Axis> axes;
  Dim offset = 0;

  /// Row-major. Where given, `row_pitch` is the distance between the starts of rows of the last axis.
  static View dense(const Dims& shape, const std::optional<Dim>& row_pitch = std::nullopt);

  /// One element, at every index.
  static View repeated(const Dims& shape);

  bool is_static() const;
  int rank() const { return static_cast<int>(axes.size()); }
  Dims shape() const;

  std::optional<View> reshape(const Dims& shape) const;
  View transpose(std::span<const int64_t> perm) const;
  std::optional<View> slice(int64_t axis, const Dim& start, const Dim& size, int64_t step = 1) const;
  /// To a shape of the same rank, from sizes that are equal to it or 1.
  std::optional<View> expand(const Dims& shape) const;

  /// "[4:3, 2:1 3:24]": size and stride of each factor. The offset is left out.
  std::string to_string() const;
  bool operator==(const View&) const = default;
};

}  // namespace fusible
