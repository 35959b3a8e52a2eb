#include "ir/view.h"

#include <fmt/format.h>

#include <algorithm>

namespace fusible {
namespace {

Axis make_axis(const Dim& size, const Dim& stride) { return size == 1 ? Axis{} : Axis{{size, stride}}; }

// Takes factors that make up `size` from the inner end of `rest`.
std::optional<Axis> take_inner(Axis& rest, Dim size) {
  Axis taken;
  while (size != 1) {
    if (rest.empty()) return std::nullopt;
    const Factor inner = rest.back();
    if (auto remaining = divide_exactly(size, inner.size)) {
      taken.insert(taken.begin(), inner);
      rest.pop_back();
      size = *remaining;
      continue;
    }
    // What is left of the outermost factor needs no proof: the element counts agree.
    auto outer = rest.size() == 1 ? floor_div(inner.size, size) : divide_exactly(inner.size, size);
    if (!outer) return std::nullopt;
    taken.insert(taken.begin(), {size, inner.stride});
    rest.back() = {*outer, inner.stride * size};
    size = 1;
  }
  return taken;
}

}  // namespace

Dim size_of(const Axis& axis) {
  Dim size = 1;
  for (const Factor& factor : axis) size = size * factor.size;
  return size;
}

std::optional<Dim> single_stride(const Axis& axis) {
  if (axis.size() > 1) return std::nullopt;
  return axis.empty() ? 0 : axis[0].stride;
}

Axis merge_axes(std::span<const Axis> axes) {
  Axis merged;
  for (const Axis& axis : axes) {
    for (const Factor& factor : axis) {
      if (!merged.empty() && merged.back().stride == factor.size * factor.stride) {
        merged.back() = {merged.back().size * factor.size, factor.stride};
      } else {
        merged.push_back(factor);
      }
    }
  }
  return merged;
}

View View::dense(const Dims& shape, const std::optional<Dim>& row_pitch) {
  View view{std::vector<Axis>(shape.size())};
  Dim stride = 1;
  for (int i = view.rank() - 1; i >= 0; --i) {
    view.axes[i] = make_axis(shape[i], stride);
    stride = row_pitch && i == view.rank() - 1 ? *row_pitch : stride * shape[i];
  }
  return view;
}

View View::repeated(const Dims& shape) {
  View view;
  for (const Dim& size : shape) view.axes.push_back(make_axis(size, 0));
  return view;
}

bool View::is_static() const {
  return offset.is_constant() && std::ranges::all_of(merge_axes(axes), [](const Factor& factor) {
           return factor.size.is_constant() && factor.stride.is_constant();
         });
}

Dims View::shape() const {
  Dims shape;
  for (const Axis& axis : axes) shape.push_back(size_of(axis));
  return shape;
}

std::optional<View> View::reshape(const Dims& shape) const {
  if (shape == this->shape()) return *this;
  if (product(shape) == 0) return dense(shape);
  Axis rest = merge_axes(axes);
  View view{std::vector<Axis>(shape.size()), offset};
  for (int i = view.rank() - 1; i >= 0; --i) {
    auto axis = take_inner(rest, shape[i]);
    if (!axis) return std::nullopt;
    view.axes[i] = std::move(*axis);
  }
  return view;
}

View View::transpose(std::span<const int64_t> perm) const {
  View view{{}, offset};
  for (const int64_t from : perm) view.axes.push_back(axes[from]);
  return view;
}

std::optional<View> View::slice(int64_t axis, const Dim& start, const Dim& size, int64_t step) const {
  View view = *this;
  Axis& sliced = view.axes[axis];
  if (const auto stride = single_stride(sliced)) {
    view.offset = offset + start * *stride;
    sliced = make_axis(size, *stride * step);
    return view;
  }
  if (size == 1 && start.is_constant()) {
    Dim rest = start;
    for (; !sliced.empty(); sliced.pop_back()) {
      const Dim outer = floor_div(rest, sliced.back().size);
      view.offset = view.offset + (rest - outer * sliced.back().size) * sliced.back().stride;
      rest = outer;
    }
    return view;
  }
  // Only whole runs of the outermost factor keep their strides.
  const Factor outer = sliced.front();
  sliced.erase(sliced.begin());
  const auto first = divide_exactly(start, size_of(sliced));
  const auto count = divide_exactly(size, size_of(sliced));
  if (step != 1 || !first || !count) return std::nullopt;
  view.offset = offset + *first * outer.stride;
  if (*count != 1) sliced.insert(sliced.begin(), {*count, outer.stride});
  return view;
}

std::optional<View> View::expand(const Dims& shape) const {
  View view = *this;
  for (int i = 0; i < rank(); ++i) {
    const Dim size = size_of(axes[i]);
    if (size == shape[i]) continue;
    const auto stride = single_stride(axes[i]);
    if (!stride) return std::nullopt;
    // A dynamic size may turn out to be 1, and then its stride must be 0.
    view.axes[i] = make_axis(shape[i], *stride * min(max(size - 1, 0), 1));
  }
  return view;
}

std::string View::to_string() const {
  std::vector<std::string> parts;
  for (const Axis& axis : axes) {
    std::vector<std::string> factors;
    for (const Factor& factor : axis) factors.push_back(factor.size.to_string() + ":" + factor.stride.to_string());
    parts.push_back(factors.empty() ? "1" : fmt::format("{}", fmt::join(factors, " ")));
  }
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

}  // namespace fusible
