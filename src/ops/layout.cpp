#include "ops/layout.h"

#include <algorithm>

#include "ops/bounds.h"

namespace fusible::ops {
namespace {

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1}, checked_multiply);
  return strides;
}

void copy_run(const Tensor& from, int64_t from_index, const Tensor& to, int64_t to_index, int64_t count) {
  const std::size_t size = size_of(from.dtype);
  std::copy_n(from.as<std::byte>() + from_index * size, count * size, to.as<std::byte>() + to_index * size);
}

// to[i0, i1, ...] = from[offset + i0 * strides[0] + i1 * strides[1] + ...]
void copy_strided(const Tensor& from, int64_t offset, const Shape& strides, const Tensor& to) {
  for (int64_t i = 0, count = to.count(); i < count; ++i) {
    int64_t source = offset;
    for (int64_t axis = std::ssize(strides) - 1, rest = i; axis >= 0; rest /= to.shape[axis--]) {
      source += rest % to.shape[axis] * strides[axis];
    }
    copy_run(from, source, to, i, 1);
  }
}

int64_t count_before(const Tensor& tensor, int64_t axis) { return element_count(std::span(tensor.shape).first(axis)); }
int64_t count_from(const Tensor& tensor, int64_t axis) { return element_count(std::span(tensor.shape).subspan(axis)); }

}  // namespace

TensorType Reshape::infer(Operands& in) const {
  in.require_count(1);
  require_never_negative(in, shape);
  in.require_size({product(in[0].shape), product(shape), false, "the element count of a reshaped tensor"});
  return {in[0].dtype, shape};
}

void Reshape::evaluate(const Evaluation& e) const { copy_run(e.inputs[0], 0, e.outputs[0], 0, e.outputs[0].count()); }

TensorType Transpose::infer(Operands& in) const {
  in.require_count(1);
  require(std::ranges::is_permutation(perm, first_integers(in[0].rank())), "{} is not an order of {} axes",
          to_string(perm), in[0].rank());
  TensorType type{in[0].dtype};
  for (const int64_t axis : perm) type.shape.push_back(in[0].shape[axis]);
  return type;
}

void Transpose::evaluate(const Evaluation& e) const {
  const Shape dense = strides_of(e.inputs[0].shape);
  Shape strides;
  for (const int64_t axis : perm) strides.push_back(dense[axis]);
  copy_strided(e.inputs[0], 0, strides, e.outputs[0]);
}

std::vector<int64_t> inverse_order(std::span<const int64_t> perm) {
  std::vector<int64_t> inverse(perm.size());
  for (int i = 0; i < std::ssize(perm); ++i) inverse[perm[i]] = i;
  return inverse;
}

TensorType Slice::infer(Operands& in) const {
  in.require_count(1);
  in.require_axis(axis, in[0]);
  require(step != 0, "a slice's step cannot be 0");
  require_never_negative(in, {&size, 1});
  const Dim last = start + (size - 1) * step;
  const auto& [lowest, highest] = step > 0 ? std::tie(start, last) : std::tie(last, start);
  const Dim taken = min(size, 1);  // An empty slice may start anywhere.
  require_no_excess(in, taken * (0 - lowest), "the distance that a slice reaches before the start of its axis");
  require_no_excess(in, taken * (highest + 1 - in[0].shape[axis]),
                    "the distance that a slice reaches past the end of its axis");
  TensorType type = in[0];
  type.shape[axis] = size;
  return type;
}

void Slice::evaluate(const Evaluation& e) const {
  Shape strides = strides_of(e.inputs[0].shape);
  const int64_t offset = checked_multiply(start.evaluate(e.sizes), strides[axis]);
  strides[axis] = checked_multiply(strides[axis], step);
  copy_strided(e.inputs[0], offset, strides, e.outputs[0]);
}

TensorType Expand::infer(Operands& in) const {
  in.require_count(1);
  require(std::ssize(shape) == in[0].rank(), "cannot expand {} to rank {}", in[0].to_string(), shape.size());
  require_never_negative(in, shape);
  for (int axis = 0; axis < in[0].rank(); ++axis) {
    in.require_size({in[0].shape[axis], shape[axis], true, fmt::format("axis {} of a broadcast operand", axis)});
  }
  return {in[0].dtype, shape};
}

void Expand::evaluate(const Evaluation& e) const {
  Shape strides = strides_of(e.inputs[0].shape);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (e.inputs[0].shape[axis] == 1) strides[axis] = 0;
  }
  copy_strided(e.inputs[0], 0, strides, e.outputs[0]);
}

TensorType Concat::infer(Operands& in) const {
  require(in.count() > 0, "needs at least one input");
  in.require_axis(axis, in[0]);
  TensorType type = in[0];
  type.shape[axis] = 0;
  for (const TensorType& part : in.types) {
    require(part.dtype == type.dtype && part.rank() == type.rank(), "cannot join {} and {}", in[0].to_string(),
            part.to_string());
    for (int i = 0; i < type.rank(); ++i) {
      if (i != axis) in.require_size({part.shape[i], type.shape[i], false, fmt::format("axis {} of a joined part", i)});
    }
    type.shape[axis] = type.shape[axis] + part.shape[axis];
  }
  return type;
}

void Concat::evaluate(const Evaluation& e) const {
  int64_t written = 0;
  for (int64_t row = 0, rows = count_before(e.outputs[0], axis); row < rows; ++row) {
    for (const Tensor& part : e.inputs) {
      const int64_t run = count_from(part, axis);
      copy_run(part, row * run, e.outputs[0], written, run);
      written += run;
    }
  }
}

TensorType Gather::infer(Operands& in) const {
  in.require_count(2);
  in.require_axis(axis, in[0]);
  require(in[1].dtype == DType::kI32 || in[1].dtype == DType::kI64, "indices must be int32 or int64, not {}",
          name_of(in[1].dtype));
  TensorType type = in[0];
  type.shape.insert(type.shape.erase(type.shape.begin() + axis), in[1].shape.begin(), in[1].shape.end());
  return type;
}

void Gather::evaluate(const Evaluation& e) const {
  const Tensor& data = e.inputs[0];
  const int64_t size = data.shape[axis];
  const int64_t rows = count_before(data, axis);
  const int64_t run = count_from(data, axis + 1);
  for (int64_t i = 0, count = e.inputs[1].count(); i < count; ++i) {
    int64_t index = std::get<int64_t>(read_element(e.inputs[1], i));
    require(-size <= index && index < size, "index {} is out of range for an axis of size {}", index, size);
    if (index < 0) index += size;
    for (int64_t row = 0; row < rows; ++row) {
      copy_run(data, (row * size + index) * run, e.outputs[0], (row * count + i) * run, run);
    }
  }
}

}  // namespace fusible::ops
