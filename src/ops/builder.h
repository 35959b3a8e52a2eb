// What front ends share: ops with NumPy's conventions, lowered to the IR's explicit ones.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ir/graph.h"
#include "ops/expression.h"
#include "ops/known_values.h"

namespace fusible {

/// Counts a negative axis from the end, and refuses one that is out of range.
int64_t normalize_axis(int64_t axis, int64_t rank);

/// The same for a list, in which no axis may be twice.
Shape distinct_axes(Shape axes, int64_t rank);

/// The axes from `first` on.
Shape axes_from(int64_t first, int64_t rank);

/// Counts a negative index from the end.
inline Dim from_start(const Dim& index, const Dim& size) { return index + is_less(index, 0) * size; }

/// The shape that two shapes broadcast to.
Dims broadcast_shapes(const Dims& a, const Dims& b);

/// Adds nodes to a graph. Integer arithmetic on sizes is folded as it is added, and may leave unused nodes behind.
/// Axes are never negative.
class Builder {
 public:
  using Formula = std::function<Expr(std::span<const Expr>)>;

  explicit Builder(Graph& graph) : graph_(graph), known_(graph) {}

  /// Names the model's node that the next nodes come from.
  void set_source(std::string name) { sources_ = {std::move(name)}; }
  void set_sources(std::vector<std::string> names) { sources_ = std::move(names); }
  Value add(Op op, std::vector<Value> inputs = {});

  const TensorType& type(Value value) const { return graph_.type(value); }
  const Dims& shape(Value value) const { return type(value).shape; }
  DType dtype(Value value) const { return type(value).dtype; }
  int rank(Value value) const { return type(value).rank(); }
  /// The elements of an integer or bool tensor that follows from sizes and constants alone.
  std::optional<Dims> known_integers(Value value) const { return known_.integers(value); }
  /// Keeps the elements of a constant from being known, and so from being folded into other nodes.
  void hide_elements(Value constant) { known_.hide(constant); }
  /// The elements of a small float tensor that follows from constants alone.
  std::optional<std::vector<double>> known_reals(Value value) const { return known_.reals(value); }
  /// The elements of an integer or bool tensor of a static shape. Those that depend on data become new symbols, which
  /// the host reads in each call. Unless `is_signed`, a negative one is then an error.
  Dims measure(Value value, bool is_signed);
  /// A size that only a call can tell.
  Dim new_symbol();
  Graph& graph() const { return graph_; }
  const std::vector<std::string>& sources() const { return sources_; }
  /// Refuses sizes that differ now, and has the others checked at run time.
  void require_size(const Dim& got, const Dim& wanted, std::string_view what);

  Value scalar(Scalar number, DType dtype);
  Value splat(Scalar number, DType dtype, const Dims& shape) { return broadcast_to(scalar(number, dtype), shape); }
  /// An int64 scalar.
  Value size(const Dim& number) { return sizes({number}, {DType::kI64}); }
  /// A tensor of a static shape that holds sizes.
  Value sizes(const Dims& elements, const TensorType& type);

  Value reshape(Value x, const Dims& shape);
  /// Requires `x` to have this shape, and gives it these very sizes. `what` names it in a refusal.
  Value conform(Value x, const Dims& shape, std::string_view what);
  Value unsqueeze(Value x, int64_t axis);
  Value squeeze(Value x, int64_t axis);
  Value transpose(Value x, std::vector<int64_t> perm);
  /// Keeps the order of the other axes.
  Value move_axis(Value x, int64_t from, int64_t to);
  Value broadcast_to(Value x, const Dims& shape);
  Value slice(Value x, int64_t axis, const Dim& start, const Dim& size, int64_t step = 1);
  Value reverse(Value x, int64_t axis) { return slice(x, axis, shape(x)[axis] - 1, shape(x)[axis], -1); }
  /// Negative bounds count from the end, and bounds beyond the axis are moved to its ends.
  Value slice_between(Value x, int64_t axis, const Dim& start, const Dim& end, int64_t step);
  std::vector<Value> split(Value x, int64_t axis, const Dims& sizes);
  Value concat(std::vector<Value> parts, int64_t axis);
  Value tile(Value x, int64_t axis, const Dim& repeats);
  /// Merges these axes into one, after the others.
  Value as_rows(Value x, const Shape& axes);
  /// 0, 1, ... along one axis of `shape`, in an int64 tensor that broadcasts to it.
  Value positions_along(const Dims& shape, int64_t axis);
  /// A slice where the indices are known and evenly spaced.
  Value gather(Value x, Value indices, int64_t axis);

  /// Broadcasts the inputs to one shape.
  Value map(std::vector<Value> inputs, const Formula& formula);
  /// The same for a row program, whose rows are these axes together.
  Value map_rows(std::vector<Value> inputs, const Shape& axes, const Formula& formula);
  /// For a formula that is the same along the row. The axes are dropped, or else kept with the size 1.
  Value reduce(std::vector<Value> inputs, const Shape& axes, bool keeps_axes, const Formula& formula);
  Value cast(Value x, DType dtype);
  /// NumPy's matmul. For float64 and integers it is a reduction, which is far slower.
  Value matmul(Value a, Value b, DType result);

 private:
  Value add_node(Op op, std::vector<Value> inputs = {});
  /// Broadcasts the inputs to one shape.
  Program write_program(std::vector<Value>& inputs, const Formula& formula);
  bool is_arithmetic_on_inputs(Value value, int depth = 0) const;
  Value restore_axes(Value rows, const Shape& axes, const Dims& shape);
  Value conform_axis(Value x, int64_t axis, const Dim& size, std::string_view what);

  Graph& graph_;
  KnownValues known_;
  std::map<Value, Dims> measured_;
  std::vector<std::string> sources_;
};

}  // namespace fusible
