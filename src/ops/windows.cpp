#include "ops/windows.h"

#include <algorithm>

#include "ops/bounds.h"

namespace fusible::ops {
namespace {

Shape index_of(int64_t element, const Shape& shape) {
  Shape index(shape.size());
  for (auto axis = std::ssize(shape) - 1; axis >= 0; element /= shape[axis--]) index[axis] = element % shape[axis];
  return index;
}

// Nothing for an index outside the shape.
std::optional<int64_t> element_at(const Shape& index, const Shape& shape) {
  int64_t element = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= shape[axis]) return std::nullopt;
    element = element * shape[axis] + index[axis];
  }
  return element;
}

}  // namespace

TensorType Pad::infer(Operands& in) const {
  in.require_count(2);
  require(in[1] == TensorType{in[0].dtype}, "cannot pad {} with {}", in[0].to_string(), in[1].to_string());
  require(std::ssize(before) == in[0].rank() && before.size() == after.size(), "needs two amounts for each axis");
  require_never_negative(in, before);
  require_never_negative(in, after);
  TensorType type = in[0];
  for (int axis = 0; axis < type.rank(); ++axis) type.shape[axis] = before[axis] + type.shape[axis] + after[axis];
  return type;
}

void Pad::evaluate(const Evaluation& e) const {
  const Shape shift = fusible::evaluate(before, e.sizes);
  for (int64_t i = 0, count = e.outputs[0].count(); i < count; ++i) {
    Shape index = index_of(i, e.outputs[0].shape);
    std::ranges::transform(index, shift, index.begin(), std::minus());
    const auto inside = element_at(index, e.inputs[0].shape);
    write_element(e.outputs[0], i, read_element(e.inputs[inside ? 0 : 1], inside.value_or(0)));
  }
}

TensorType Windows::infer(Operands& in) const {
  in.require_count(1);
  for (const Shape* numbers : {&sizes, &strides, &dilations}) {
    require(std::ssize(*numbers) + 2 == in[0].rank() && std::ranges::all_of(*numbers, [](int64_t n) { return n > 0; }),
            "a window's sizes, strides and dilations must be {} positive numbers each, not {}", in[0].rank() - 2,
            to_string(*numbers));
  }
  TensorType type = in[0];
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    Dim& size = type.shape[axis + 1];
    require_no_excess(in, reach(axis) - strides[axis] - size,
                      "the amount by which the input is too short for a window");
    size = count(axis, size);
  }
  type.shape.insert(type.shape.end() - 1, element_count(sizes));
  return type;
}

void Windows::evaluate(const Evaluation& e) const {
  for (int64_t i = 0, count = e.outputs[0].count(); i < count; ++i) {
    Shape index = index_of(i, e.outputs[0].shape);
    const Shape tap = index_of(index.end()[-2], sizes);
    index.erase(index.end() - 2);
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      index[axis + 1] = index[axis + 1] * strides[axis] + tap[axis] * dilations[axis];
    }
    write_element(e.outputs[0], i, read_element(e.inputs[0], element_at(index, e.inputs[0].shape).value()));
  }
}

std::optional<View> Windows::over(const View& input) const {
  View view = input;
  std::vector<Axis> taps;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const auto starts = input.slice(axis + 1, 0, count(axis, size_of(input.axes[axis + 1])), strides[axis]);
    if (!starts || !single_stride(input.axes[axis + 1])) return std::nullopt;
    view.axes[axis + 1] = starts->axes[axis + 1];
    taps.push_back(input.slice(axis + 1, 0, sizes[axis], dilations[axis]).value().axes[axis + 1]);
  }
  view.axes.insert(view.axes.end() - 1, merge_axes(taps));
  return view;
}

}  // namespace fusible::ops
