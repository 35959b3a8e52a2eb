#include "ops/indexing.h"

namespace fusible {
namespace {

// Each point's row, if the axes that have indices were one.
Value find_rows(Builder& b, const Dims& shape, std::span<const Value> indices) {
  // An index out of range could alias another element. It makes the row -1, and at last the one past the end.
  require(indices.size() <= shape.size(), "has indices for {} axes, but the data has {}", indices.size(), shape.size());
  Value row = b.scalar(0.0, DType::kI64);
  for (std::size_t axis = 0; axis < indices.size(); ++axis) {
    require(is_signed_integer(b.dtype(indices[axis])), "the indices cannot be {}", name_of(b.dtype(indices[axis])));
    row = b.map({row, b.cast(indices[axis], DType::kI64), b.size(shape[axis])}, [](auto in) {
      const Expr size = in[2];
      const Expr index = select(in[1] < 0, in[1] + size, in[1]);
      return select((in[0] >= 0) & (index >= 0) & (index < size), in[0] * size + index, -1);
    });
  }
  // From the sizes above, since one more dynamic size would be one more step.
  std::vector inputs{row};
  for (const Dim& size : std::span(shape).first(indices.size())) inputs.push_back(b.size(size));
  return b.map(inputs, [](auto in) {
    Expr end = in[0].constant(int64_t{1});
    for (const Expr size : in.subspan(1)) end = end * size;
    return select(in[0] < 0, end, in[0]);
  });
}

}  // namespace

Value add_gather_points(Builder& b, Value x, std::span<const Value> indices) {
  const Dims shape = b.shape(x);
  const Value rows = find_rows(b, shape, indices);
  Dims table(shape.begin() + std::ssize(indices), shape.end());
  table.insert(table.begin(), product(std::span(shape).first(indices.size())));
  return b.gather(b.reshape(x, table), rows, 0);
}

Value add_scatter_points(Builder& b, Value x, std::span<const Value> indices, Value updates, ops::Combine combine) {
  const auto [dtype, shape] = b.type(x);
  const Value rows = find_rows(b, shape, indices);
  const std::span<const Dim> row = std::span(shape).subspan(indices.size());
  Dims whole = b.shape(rows);
  const Dim count = product(whole);
  whole.insert(whole.end(), row.begin(), row.end());
  require(b.rank(updates) <= std::ssize(whole), "the updates have the shape {}, but must have {}",
          to_string(b.shape(updates)), to_string(whole));
  const auto matrix = [&, is_bool = dtype == DType::kBool](Value value, const Dim& height) {
    return b.reshape(is_bool ? b.cast(value, DType::kI64) : value, {height, product(row)});
  };
  const Value result =
      b.add(ops::Scatter{combine}, {matrix(x, product(std::span(shape).first(indices.size()))),
                                    b.reshape(rows, {count}), matrix(b.broadcast_to(updates, whole), count)});
  return b.cast(b.reshape(result, shape), dtype);
}

std::vector<Value> points_along(Builder& b, Value indices, int64_t axis) {
  std::vector<Value> points;
  for (int64_t i = 0; i < b.rank(indices); ++i) {
    points.push_back(i == axis ? indices : b.positions_along(b.shape(indices), i));
  }
  return points;
}

Value add_accumulation(Builder& b, Value x, int64_t axis, ops::Combine combine) {
  const int64_t last = b.rank(x) - 1;
  return b.move_axis(b.add(ops::Accumulate{combine}, {b.move_axis(x, axis, last)}), last, axis);
}

std::vector<Value> add_sorted(Builder& b, Value x, int64_t axis, const Dim& count, bool descending) {
  const int64_t last = b.rank(x) - 1;
  const Value order = b.move_axis(b.add(ops::Sort{count, descending}, {b.move_axis(x, axis, last)}), last, axis);
  return {last == 0 ? b.gather(x, order, 0) : add_gather_points(b, x, points_along(b, order, axis)), order};
}

// The false elements all go to one more place, which is then dropped.
Value add_true_positions(Builder& b, Value mask) {
  const Value ones = b.cast(mask, DType::kI64);
  const Value total = b.reduce({ones}, {0}, false, [](auto in) { return row_sum(in[0]); });
  const Dim count = b.measure(total, /*is_signed=*/false)[0];
  const Value places = b.map({mask, add_accumulation(b, ones, 0, ops::Combine::kAdd), b.size(count)},
                             [](auto in) { return select(in[0], in[1] - 1, in[2]); });
  const Value positions = b.unsqueeze(b.positions_along(b.shape(mask), 0), 1);
  const Value packed = b.add(ops::Scatter{}, {b.splat(0.0, DType::kI64, {count + 1, 1}), places, positions});
  return b.squeeze(b.slice(packed, 0, 0, count), 1);
}

}  // namespace fusible
