#include "ops/builder.h"

#include <algorithm>
#include <limits>

#include "ops/ops.h"

namespace fusible {
namespace {

Dims pad_to_rank(Dims shape, std::size_t rank) {
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Dims with_size(Dims shape, int64_t axis, const Dim& size) {
  shape[axis] = size;
  return shape;
}

// Exporters write "to the end" as the largest or smallest int32 or int64, which must not get into a formula.
Dim resolve_bound(const Dim& bound, const Dim& size) {
  const int64_t far = size.is_constant() ? size.value() : std::numeric_limits<std::int32_t>::max() - 1;
  if (bound.is_constant() && bound.value() > far) return size;
  if (bound.is_constant() && bound.value() < -far) return -1;
  return from_start(bound, size);
}

// The distance from each index to the next, where that is one number and all count from the same end.
std::optional<int64_t> even_step(const Dims& indices) {
  if (indices.size() == 1) return 1;
  if (indices.empty() || !is_static(indices)) return std::nullopt;
  const Shape values = evaluate(indices, {});
  if (std::ranges::any_of(values, [&](int64_t value) { return (value < 0) != (values[0] < 0); })) return std::nullopt;
  const int64_t step = values[1] - values[0];
  const auto uneven = std::ranges::adjacent_find(values, [&](int64_t a, int64_t b) { return b - a != step; });
  return step != 0 && uneven == values.end() ? std::optional(step) : std::nullopt;
}

Shape with_axes_last(Shape axes, int64_t rank) {
  std::ranges::sort(axes);
  Shape order = first_integers(rank);
  std::ranges::stable_partition(order, [&](int64_t axis) { return !std::ranges::binary_search(axes, axis); });
  return order;
}

}  // namespace

int64_t normalize_axis(int64_t axis, int64_t rank) {
  require(-rank <= axis && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Shape distinct_axes(Shape axes, int64_t rank) {
  require(rank <= kMaxRank, "rank {} is above the limit of {}", rank, kMaxRank);
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    *axis = normalize_axis(*axis, rank);
    require(std::find(axes.begin(), axis, *axis) == axis, "axis {} is given twice", *axis);
  }
  return axes;
}

Shape axes_from(int64_t first, int64_t rank) {
  Shape axes = first_integers(rank);
  axes.erase(axes.begin(), axes.begin() + normalize_axis(first, rank));
  return axes;
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  Dims shape = pad_to_rank(a, b.size());
  for (std::size_t axis = 0; const Dim& other : pad_to_rank(b, a.size())) {
    Dim& size = shape[axis++];
    if (size.is_constant() && other.is_constant() && size != other && size != 1 && other != 1) {
      fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
    size = broadcast(size, other);
  }
  return shape;
}

Value Builder::add_node(Op op, std::vector<Value> inputs) {
  return graph_.add(Node{std::move(op), std::move(inputs), sources_});
}

Value Builder::add(Op op, std::vector<Value> inputs) {
  const bool expands = op.as<ops::Expand>() != nullptr;
  Value value = add_node(std::move(op), std::move(inputs));
  auto elements = known_.fold(graph_.producer(value));
  if (!elements) return value;
  // Floats may be weights, which stay recipes, and a splat stays a splat.
  if (!is_float(dtype(value)) && !expands) return sizes(to_dims(*elements), type(value));
  known_.remember(value, std::move(*elements));
  return value;
}

void Builder::require_size(const Dim& got, const Dim& wanted, std::string_view what) {
  Operands checks;
  checks.require_size({got, wanted, false, std::string(what)});
  for (Requirement& requirement : checks.requirements) graph_.requirements.add(std::move(requirement), sources_);
}

Dim Builder::new_symbol() {
  graph_.symbols.push_back(fmt::format("measured_{}", graph_.symbols.size()));
  return Dim::symbol(static_cast<int>(graph_.symbols.size()) - 1);
}

// Such as a test of a sample rate, or the number of a loop's next step.
bool Builder::is_arithmetic_on_inputs(Value value, int depth) const {
  constexpr int kDeepest = 6;
  if (is_float(dtype(value)) || product(shape(value)) != 1 || depth == kDeepest) return false;
  if (const auto known = known_integers(value)) {
    return !known->front().is_constant() || std::abs(static_cast<double>(known->front().value())) < 0x1p30;
  }
  const Node& node = graph_.producer(value);
  return node.op.as<ops::Input>() != nullptr ||
         ((node.op.as<ops::Map>() != nullptr || node.op.as<ops::Reshape>() != nullptr) &&
          std::ranges::all_of(node.inputs, [&](Value input) { return is_arithmetic_on_inputs(input, depth + 1); }));
}

Dims Builder::measure(Value value, bool is_signed) {
  if (auto known = known_integers(value)) return std::move(*known);
  if (const auto found = measured_.find(value); found != measured_.end()) return found->second;
  const Dim count = product(shape(value));
  require(count.is_constant() && count.value() <= 4 * kMaxRank && !is_float(dtype(value)), "cannot take sizes from {}",
          type(value).to_string(graph_.symbols));
  Dims elements;
  // Exporters join a size from data with those that they know, which must stay known.
  const Op op = graph_.producer(value).op;
  const bool regroups = op.as<ops::Reshape>() != nullptr && is_static(shape(graph_.producer(value).inputs[0]));
  if (regroups || (op.as<ops::Concat>() != nullptr && op.as<ops::Concat>()->axis == 0)) {
    for (const Value part : std::vector(graph_.producer(value).inputs)) {
      std::ranges::move(measure(part, is_signed), std::back_inserter(elements));
    }
    return elements;
  }
  // The host often has an input already, and can do such arithmetic with no launch.
  if (op.as<ops::Map>() != nullptr && (is_signed || dtype(value) == DType::kBool) && is_arithmetic_on_inputs(value)) {
    KnownValues operands(graph_);
    for (const Value input : std::vector(graph_.producer(value).inputs))
      operands.remember(input, to_elements(measure(input, true)));
    if (const auto folded = operands.fold(graph_.producer(value))) return to_dims(*folded);
  }
  ops::Measure measuring;
  for (int64_t i = 0; i < count.value(); ++i) {
    elements.push_back(measuring.positive.emplace_back(new_symbol()));
    if (is_signed && dtype(value) != DType::kBool)
      elements.back() = elements.back() - measuring.negative.emplace_back(new_symbol());
  }
  add_node(std::move(measuring), {value});
  return measured_[value] = elements;
}

Value Builder::scalar(Scalar number, DType dtype) {
  const Tensor tensor = Tensor::allocate(dtype, {});
  write_element(tensor, 0, number);
  return add_node(ops::Constant{"", tensor});
}

Value Builder::sizes(const Dims& elements, const TensorType& type) {
  if (is_static(elements)) {
    const Tensor tensor = Tensor::allocate(type.dtype, evaluate(type.shape, {}));
    for (int64_t i = 0; const Dim& element : elements) write_element(tensor, i++, element.value());
    return add_node(ops::Constant{"", tensor});
  }
  Value value = add_node(ops::SizeList{elements});
  if (type.rank() != 1) value = add_node(ops::Reshape{type.shape}, {value});
  if (type.dtype != DType::kI64) {
    Program program;
    program.add_output(program.cast(program.input(0, DType::kI64), type.dtype));
    value = add_node(ops::Map{std::move(program)}, {value});
  }
  known_.remember(value, to_elements(elements));
  return value;
}

Value Builder::reshape(Value x, const Dims& shape) {
  return shape == this->shape(x) ? x : add(ops::Reshape{shape}, {x});
}

Value Builder::conform(Value x, const Dims& shape, std::string_view what) {
  require(rank(x) == std::ssize(shape), "{} has the shape {}, but must have {}", what,
          to_string(this->shape(x), graph_.symbols), to_string(shape, graph_.symbols));
  for (int axis = 0; axis < rank(x); ++axis) {
    x = conform_axis(x, axis, shape[axis], fmt::format("axis {} of {}", axis, what));
  }
  return x;
}

// A slice keeps the strides of any layout, where a reshape between sizes that only seem to differ would need a copy.
Value Builder::conform_axis(Value x, int64_t axis, const Dim& size, std::string_view what) {
  require_size(shape(x)[normalize_axis(axis, rank(x))], size, what);
  return slice(x, axis, 0, size);
}

Value Builder::unsqueeze(Value x, int64_t axis) {
  Dims result = shape(x);
  result.insert(result.begin() + normalize_axis(axis, rank(x) + 1), 1);
  return reshape(x, result);
}

Value Builder::squeeze(Value x, int64_t axis) {
  x = conform_axis(x, axis, 1, fmt::format("the size of the squeezed axis {}", axis));
  Dims result = shape(x);
  result.erase(result.begin() + axis);
  return reshape(x, result);
}

Value Builder::transpose(Value x, std::vector<int64_t> perm) { return add(ops::Transpose{std::move(perm)}, {x}); }

Value Builder::move_axis(Value x, int64_t from, int64_t to) {
  Shape order = first_integers(rank(x));
  order.erase(order.begin() + normalize_axis(from, rank(x)));
  order.insert(order.begin() + normalize_axis(to, rank(x)), from);
  return from == to ? x : transpose(x, order);
}

Value Builder::broadcast_to(Value x, const Dims& shape) {
  x = reshape(x, pad_to_rank(this->shape(x), shape.size()));
  return shape == this->shape(x) ? x : add(ops::Expand{shape}, {x});
}

Value Builder::slice(Value x, int64_t axis, const Dim& start, const Dim& size, int64_t step) {
  if (start == 0 && step == 1 && size == shape(x)[axis]) return x;
  return add(ops::Slice{axis, start, size, size == 0 || size == 1 ? 1 : step}, {x});
}

Value Builder::slice_between(Value x, int64_t axis, const Dim& start, const Dim& end, int64_t step) {
  // No axis is this long, so any longer step also takes one element.
  constexpr int64_t kLongestStep = int64_t{1} << 40;
  require(step != 0, "a slice's step cannot be 0");
  step = std::clamp(step, -kLongestStep, kLongestStep);
  const Dim size = shape(x)[axis];
  // An empty slice may start anywhere, so the clamps that only keep one inside the axis are left out.
  Dim first = start == -1 && step < 0 ? size - 1 : max(resolve_bound(start, size), 0);
  if (step < 0) first = min(first, size - 1);
  const Dim limit = resolve_bound(end, size);
  const Dim stop = min(limit, size);
  // This spelling of stop - first names the size once, so that a chain of slices does not double its formula.
  const Dim distance = step > 0 ? min(stop - resolve_bound(start, size), stop) : first - max(limit, -1);
  return slice(x, axis, first, ceil_div(max(distance, 0), Dim(std::abs(step))), step);
}

std::vector<Value> Builder::split(Value x, int64_t axis, const Dims& sizes) {
  require_size(shape(x)[axis], std::accumulate(sizes.begin(), sizes.end(), Dim()), "the size of the split axis");
  std::vector<Value> parts;
  for (Dim start; const Dim& size : sizes) {
    parts.push_back(slice(x, axis, start, size));
    start = start + size;
  }
  return parts;
}

Value Builder::concat(std::vector<Value> parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : add(ops::Concat{axis}, std::move(parts));
}

Value Builder::tile(Value x, int64_t axis, const Dim& repeats) {
  if (repeats == 1) return x;
  const Value copy = unsqueeze(x, axis);
  const Value copies = broadcast_to(copy, with_size(shape(copy), axis, repeats));
  return reshape(copies, with_size(shape(x), axis, shape(x)[axis] * repeats));
}

Value Builder::gather(Value x, Value indices, int64_t axis) {
  const auto known = known_integers(indices);
  const auto step = known ? even_step(*known) : std::nullopt;
  if (!step) return add(ops::Gather{axis}, {x, indices});
  Operands operands{{type(x), type(indices)}};
  const Dims result = ops::Gather{axis}.infer(operands).shape;
  return reshape(slice(x, axis, from_start(known->front(), shape(x)[axis]), std::ssize(*known), *step), result);
}

Value Builder::as_rows(Value x, const Shape& axes) {
  if (const Shape order = with_axes_last(axes, rank(x)); !std::ranges::is_sorted(order)) x = transpose(x, order);
  Dims rows(shape(x).begin(), shape(x).end() - std::ssize(axes));
  rows.push_back(product(std::span(shape(x)).last(axes.size())));
  return reshape(x, rows);
}

// The inverse of `as_rows`, for a result of this shape.
Value Builder::restore_axes(Value rows, const Shape& axes, const Dims& shape) {
  const Shape order = with_axes_last(axes, std::ssize(shape));
  Dims ordered;
  for (const int64_t axis : order) ordered.push_back(shape[axis]);
  const Value x = reshape(rows, ordered);
  return std::ranges::is_sorted(order) ? x : transpose(x, ops::inverse_order(order));
}

Value Builder::positions_along(const Dims& shape, int64_t axis) {
  return reshape(add(ops::Iota{shape[axis]}), with_size(Dims(shape.size() - axis, 1), 0, shape[axis]));
}

Program Builder::write_program(std::vector<Value>& inputs, const Formula& formula) {
  Dims common;
  for (const Value input : inputs) common = broadcast_shapes(common, shape(input));
  Program program;
  std::vector<Expr> arguments;
  for (Value& input : inputs) {
    arguments.emplace_back(program, program.input(static_cast<int>(arguments.size()), dtype(input)));
    input = broadcast_to(input, common);
  }
  const Expr result = formula(arguments);
  return Expr::finish({&result, 1});
}

Value Builder::map(std::vector<Value> inputs, const Formula& formula) {
  ops::Map op{write_program(inputs, formula)};
  return add(std::move(op), std::move(inputs));
}

Value Builder::map_rows(std::vector<Value> inputs, const Shape& axes, const Formula& formula) {
  ops::Map op{write_program(inputs, formula)};
  const Dims result = shape(inputs[0]);
  for (Value& input : inputs) input = as_rows(input, axes);
  return restore_axes(add(std::move(op), std::move(inputs)), axes, result);
}

Value Builder::reduce(std::vector<Value> inputs, const Shape& axes, bool keeps_axes, const Formula& formula) {
  ops::Reduce op{write_program(inputs, formula)};
  Dims result = shape(inputs[0]);
  for (Value& input : inputs) input = as_rows(input, axes);
  const Value column = add(std::move(op), std::move(inputs));
  if (!keeps_axes) return squeeze(column, rank(column) - 1);
  for (const int64_t axis : axes) result[axis] = 1;
  return restore_axes(column, axes, result);
}

Value Builder::cast(Value x, DType dtype) {
  return dtype == this->dtype(x) ? x : map({x}, [dtype](auto in) { return in[0].cast(dtype); });
}

Value Builder::matmul(Value a, Value b, DType result) {
  require(rank(a) > 0 && rank(b) > 0, "a matrix product cannot take a scalar");
  if (rank(b) == 1) {
    const Value column = matmul(a, unsqueeze(b, 1), result);
    return squeeze(column, rank(column) - 1);
  }
  if (rank(a) == 1 && rank(b) > 2) return squeeze(matmul(unsqueeze(a, 0), b, result), rank(b) - 2);

  // Both operands get the same inner size, and a static one if either has it.
  const Dim depth =
      shape(b)[rank(b) - 2].is_constant() && !shape(a).back().is_constant() ? shape(b)[rank(b) - 2] : shape(a).back();
  a = conform(a, with_size(shape(a), rank(a) - 1, depth), "the product's first operand");
  b = conform(b, with_size(shape(b), rank(b) - 2, depth), "the product's second operand");
  if (dtype(a) != DType::kF32 && !is_half(dtype(a))) {  // Tensor cores take no other type.
    const Value columns = rank(a) == 1 ? b : unsqueeze(b, rank(b) - 2);
    const int64_t summed = std::max(rank(a) + 1, rank(columns)) - 2;
    return reduce({unsqueeze(a, rank(a)), columns}, {summed}, false,
                  [&](auto in) { return row_sum(in[0] * in[1]).cast(result); });
  }
  if (rank(b) > 2) {
    const auto matrices = [&](Value x) { return Dims(shape(x).begin(), shape(x).end() - 2); };
    const Dims common = broadcast_shapes(matrices(a), matrices(b));
    for (Value* operand : {&a, &b}) {
      Dims expanded = common;
      expanded.insert(expanded.end(), shape(*operand).end() - 2, shape(*operand).end());
      *operand = broadcast_to(*operand, expanded);
    }
  }
  return add(ops::MatMul{result}, {a, b});
}

}  // namespace fusible
