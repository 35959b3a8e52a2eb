// Ops that pick an element or a row by several indices, such as each sequence's last step. Each becomes one Gather.
#include "onnx/call.h"

namespace fusible::onnx {
namespace {

// x[i0, i1, ...] with a tensor of indices for each of the leading axes. A negative index counts from the end.
Value gather_points(Builder& b, Value x, const Values& indices) {
  // An index out of range could alias another element. It makes the position -1, and at last one that Gather reports.
  constexpr double kPastAnyEnd = 0x1p62;
  const Dims shape = b.shape(x);
  Value position = b.scalar(0.0, DType::kI64);
  for (std::size_t axis = 0; axis < indices.size(); ++axis) {
    position = b.map({position, indices[axis], b.sizes({shape[axis]}, {DType::kI64})}, [](auto in) {
      const Expr size = in[2];
      const Expr index = select(in[1] < 0, in[1] + size, in[1]);
      return select((in[0] >= 0) & (index >= 0) & (index < size), in[0] * size + index, -1);
    });
  }
  position = b.map({position}, [&](auto in) { return select(in[0] < 0, kPastAnyEnd, in[0]); });
  Dims rows(shape.begin() + std::ssize(indices), shape.end());
  rows.insert(rows.begin(), product(std::span(shape).first(indices.size())));
  return b.gather(b.reshape(x, rows), position, 0);
}

Value read_indices(const Call& call) {
  const DType dtype = call.builder.dtype(call.input(1));
  require(is_signed_integer(dtype), "the indices cannot be {}", name_of(dtype));
  return call.builder.cast(call.input(1), DType::kI64);
}

Values gather_elements(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const Value given = read_indices(call);
  require(b.rank(given) == b.rank(x), "the indices must have {} axes, not {}", b.rank(x), b.rank(given));
  const int64_t chosen = normalize_axis(call.integer("axis", 0), b.rank(x));
  Values indices;
  for (int64_t axis = 0; axis < b.rank(x); ++axis) {
    indices.push_back(axis == chosen ? given : b.positions_along(b.shape(given), axis));
  }
  return {gather_points(b, x, indices)};
}

Values gather_nd(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const Value given = read_indices(call);
  const int64_t batch_rank = call.integer("batch_dims", 0);
  const int64_t last = b.rank(given) - 1;
  require(0 <= batch_rank && batch_rank <= last, "batch_dims must be less than the indices' rank, {}", last + 1);
  Dims points = b.shape(given);
  const Dim depth = points.back();
  points.pop_back();
  require(depth.is_constant() && depth != 0 && batch_rank + depth.value() <= b.rank(x),
          "the indices' last size must be static, and from 1 to {}", b.rank(x) - batch_rank);
  Values indices;
  for (int64_t axis = 0; axis < batch_rank; ++axis) indices.push_back(b.positions_along(points, axis));
  for (const Value part : b.split(given, last, Dims(depth.value(), 1))) indices.push_back(b.squeeze(part, last));
  return {gather_points(b, x, indices)};
}

}  // namespace

OpTable indexing_ops() { return {{"GatherElements", gather_elements}, {"GatherND", gather_nd}}; }

}  // namespace fusible::onnx
