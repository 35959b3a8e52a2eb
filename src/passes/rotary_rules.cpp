// Brings rotary embeddings to one form: x * cos + (x with its halves swapped, which is a view) * signs * sin. Where
// they turn pairs, the halves are those of an axis of two. All of these rules are exact.
#include <algorithm>
#include <array>

#include "ops/ops.h"
#include "passes/canonicalize.h"
#include "passes/node_kinds.h"

namespace fusible {
namespace {

Value apply(Rewriter& rw, Opcode opcode, std::vector<Value> inputs) {
  Program program;
  std::vector<int> operands;
  for (const Value input : inputs)
    operands.push_back(program.input(static_cast<int>(operands.size()), rw.type(input).dtype));
  program.add_output(program.apply(opcode, operands));
  return rw.add(ops::Map{program.pruned()}, std::move(inputs));
}

// x[..., i::2] -> x[..., :, i] of its pairs.
std::optional<Value> slice_pairs(Rewriter& rw, Value root) {
  const auto* slice = rw.op<ops::Slice>(root);
  if (slice == nullptr || slice->step != 2 || (slice->start != 0 && slice->start != 1)) return std::nullopt;
  const TensorType type = rw.type(root);
  if (slice->axis + 1 != type.rank() || type.rank() == kMaxRank ||
      rw.type(rw.input(root)).shape.back() != 2 * slice->size)
    return std::nullopt;
  const ops::Slice one{type.rank(), slice->start, 1};
  Dims pairs = type.shape;
  pairs.emplace_back(2);
  return rw.add(ops::Reshape{type.shape}, {rw.add(one, {rw.add(ops::Reshape{pairs}, {rw.input(root)})})});
}

// A part of a concatenation that is a slice, or its negation, through any reshapes.
struct SignedSlice {
  Value slice;
  double sign = 1;
};

std::optional<SignedSlice> as_signed_slice(const Rewriter& rw, Value part) {
  const auto negates = [&](Value value) { return is_unary(rw.graph().producer(value), Opcode::kNegate); };
  SignedSlice found{part};
  for (; rw.op<ops::Reshape>(found.slice) != nullptr || negates(found.slice); found.slice = rw.input(found.slice)) {
    if (negates(found.slice)) found.sign = -found.sign;
  }
  const auto* slice = rw.op<ops::Slice>(found.slice);
  return slice != nullptr && slice->step == 1 && rw.type(found.slice) == rw.type(part) ? std::optional(found)
                                                                                       : std::nullopt;
}

// concat(-upper half of x, lower half of x) -> x with its halves swapped, times signs.
std::optional<Value> swap_halves(Rewriter& rw, Value root) {
  const auto* concat = rw.op<ops::Concat>(root);
  if (concat == nullptr || rw.graph().producer(root).inputs.size() != 2 || !is_float(rw.type(root).dtype))
    return std::nullopt;
  const auto upper = as_signed_slice(rw, rw.input(root, 0));
  const auto lower = as_signed_slice(rw, rw.input(root, 1));
  if (!upper || !lower || rw.input(upper->slice) != rw.input(lower->slice)) return std::nullopt;
  const Value x = rw.input(upper->slice);
  const ops::Slice& high = *rw.op<ops::Slice>(upper->slice);
  const ops::Slice& low = *rw.op<ops::Slice>(lower->slice);
  const int64_t axis = concat->axis;
  const TensorType type = rw.type(root);
  if (high.axis != axis || low.axis != axis || low.start != 0 || high.start != low.size || high.size != low.size ||
      rw.type(x) != type || type.rank() == kMaxRank) {
    return std::nullopt;
  }
  Dims halves = type.shape;
  halves[axis] = low.size;
  halves.insert(halves.begin() + axis, 2);
  Shape pair(halves.size(), 1);
  pair[axis] = 2;
  const Tensor signs = Tensor::allocate(type.dtype, pair);
  write_element(signs, 0, upper->sign);
  write_element(signs, 1, lower->sign);
  const ops::Reshape back{type.shape};
  const Value swapped = rw.add(back, {rw.add(ops::Slice{axis, 1, 2, -1}, {rw.add(ops::Reshape{halves}, {x})})});
  const Value factors = rw.add(back, {rw.add(ops::Expand{halves}, {rw.add(ops::Constant{"", signs}, {})})});
  rw.absorb(rw.input(root, 0));
  return apply(rw, Opcode::kMultiply, {swapped, factors});
}

// The operands of a map that is this one op.
std::optional<std::array<Value, 2>> as_binary(const Rewriter& rw, Value value, Opcode opcode) {
  const auto* map = rw.op<ops::Map>(value);
  if (map == nullptr || map->program.instructions().size() != 3) return std::nullopt;
  const std::vector<Instruction>& code = map->program.instructions();
  const Instruction& last = code[map->program.outputs()[0]];
  const auto is_input = [&](int operand) { return code[operand].opcode == Opcode::kInput; };
  if (last.opcode != opcode || !std::ranges::all_of(last.operands, is_input)) return std::nullopt;
  const auto operand = [&](int side) { return rw.input(value, code[last.operands[side]].input_index()); };
  return std::array{operand(0), operand(1)};
}

Value without_reshape(const Rewriter& rw, Value value) {
  return rw.op<ops::Reshape>(value) != nullptr ? rw.input(value) : value;
}

// One half of x, times a table.
struct Term {
  Value half, table;
  bool is_negated = false;
};

// The terms of a * c + b * s or a * c - b * s, with the lower half's first.
std::optional<std::array<Term, 2>> as_terms(const Rewriter& rw, Value part, int64_t axis) {
  const Value sum = without_reshape(rw, part);
  const auto difference = as_binary(rw, sum, Opcode::kSubtract);
  const auto products = difference ? difference : as_binary(rw, sum, Opcode::kAdd);
  if (!products) return std::nullopt;
  const auto is_half = [&](Value value) {
    const Value half = without_reshape(rw, value);
    const auto* slice = rw.op<ops::Slice>(half);
    return slice != nullptr && slice->axis == axis && slice->step == 1 && rw.type(half) == rw.type(part) &&
           rw.type(rw.input(half)).shape[axis] == 2 * slice->size && (slice->start == 0 || slice->start == slice->size);
  };
  std::array<Term, 2> terms;
  for (int i = 0; i < 2; ++i) {
    const auto factors = as_binary(rw, products->at(i), Opcode::kMultiply);
    if (!factors || std::ranges::count_if(*factors, is_half) != 1) return std::nullopt;
    const int side = is_half(factors->front()) ? 0 : 1;
    terms.at(i) = {without_reshape(rw, factors->at(side)), factors->at(1 - side), i == 1 && difference};
  }
  if (terms[0].half == terms[1].half || rw.input(terms[0].half) != rw.input(terms[1].half)) return std::nullopt;
  if (rw.op<ops::Slice>(terms[0].half)->start != 0) std::swap(terms[0], terms[1]);
  return terms;
}

// concat(a * c - b * s, b * c + a * s) -> x * c + concat(-b, a) * s, for the halves a and b of x, and so for other
// signs.
std::optional<Value> turn_whole(Rewriter& rw, Value root) {
  const auto* concat = rw.op<ops::Concat>(root);
  const TensorType type = rw.type(root);
  if (concat == nullptr || rw.graph().producer(root).inputs.size() != 2 || !is_float(type.dtype) ||
      type.rank() == kMaxRank)
    return std::nullopt;
  const int64_t axis = concat->axis;
  const auto lower = as_terms(rw, rw.input(root, 0), axis);
  const auto upper = as_terms(rw, rw.input(root, 1), axis);
  if (!lower || !upper) return std::nullopt;
  const auto [a_cos, b_sin] = *lower;
  const auto [a_sin, b_cos] = *upper;
  if (a_cos.half != a_sin.half || a_cos.table != b_cos.table || a_sin.table != b_sin.table || a_cos.is_negated ||
      b_cos.is_negated)
    return std::nullopt;
  for (const Value part : {rw.input(root, 0), rw.input(root, 1)}) {
    const Value sum = without_reshape(rw, part);
    for (const Value replaced : {sum, rw.input(sum, 0), rw.input(sum, 1)}) rw.absorb(replaced);
  }
  const auto twice = [&](Value table) {
    Dims shape = rw.type(rw.input(root)).shape;
    shape.insert(shape.begin() + axis, 1);
    const Value once = rw.add(ops::Reshape{shape}, {table});
    shape[axis] = 2;
    return rw.add(ops::Reshape{type.shape}, {rw.add(ops::Expand{shape}, {once})});
  };
  const auto with_sign = [&](const Term& term) {
    return term.is_negated ? apply(rw, Opcode::kNegate, {term.half}) : term.half;
  };
  const Value swapped = rw.add(ops::Concat{axis}, {with_sign(b_sin), with_sign(a_sin)});
  return apply(rw, Opcode::kAdd,
               {apply(rw, Opcode::kMultiply, {rw.input(a_cos.half), twice(a_cos.table)}),
                apply(rw, Opcode::kMultiply, {swapped, twice(a_sin.table)})});
}

// Redoes a function of the first run of x's last axis on all of its runs, which get an axis of their own.
class RunSpreader {
 public:
  RunSpreader(Rewriter& rw, Value x, int64_t length)
      : rw_(rw),
        x_(x),
        shape_(rw.type(x).shape),
        axis_(std::ssize(shape_) - 1),
        length_(length),
        runs_(shape_.back().value() / length) {}

  // Whether the value is a function of the first run with its halves swapped.
  bool swaps(Value value, int depth = kDepth, bool is_swapped = false) const {
    if (is_first_run(value)) return is_swapped;
    const auto* slice = rw_.op<ops::Slice>(value);
    const auto leads_there = [&](Value input) {
      return swaps(input, depth - 1, is_swapped || (slice != nullptr && slice->step == -1));
    };
    return depth > 0 && can_spread(value) && std::ranges::any_of(rw_.graph().producer(value).inputs, leads_there);
  }

  // That of `turned` in the first run, and x in the others.
  Value join(Value turned) {
    const Value spread_turned = spread(turned);
    const Dims shape = rw_.type(spread_turned).shape;
    Shape along_runs(shape.size(), 1);
    along_runs[axis_] = runs_;
    const Tensor is_first = Tensor::allocate(DType::kBool, along_runs);
    for (int64_t i = 0; i < runs_; ++i) write_element(is_first, i, int64_t{i == 0 ? 1 : 0});
    const Value mask = rw_.add(ops::Expand{shape}, {rw_.add(ops::Constant{"", is_first}, {})});
    return rw_.add(ops::Reshape{shape_}, {apply(rw_, Opcode::kSelect, {mask, spread_turned, all_runs()})});
  }

 private:
  // Of the canonical form, with a cast at each end.
  static constexpr int kDepth = 9;

  bool is_first_run(Value value) const {
    const auto* slice = rw_.op<ops::Slice>(value);
    return slice != nullptr && rw_.input(value) == x_ && slice->axis == axis_ && slice->start == 0 &&
           slice->step == 1 && slice->size == length_;
  }

  // Whether it and its inputs keep the leading axes of x.
  bool can_spread(Value value) const {
    const Node& node = rw_.graph().producer(value);
    const auto* slice = node.op.as<ops::Slice>();
    const auto keeps_leading = [&](Value of) {
      const Dims& shape = rw_.type(of).shape;
      return std::ssize(shape) > axis_ && std::ssize(shape) < kMaxRank &&
             std::equal(shape.begin(), shape.begin() + axis_, shape_.begin());
    };
    const bool suits = (node.op.as<ops::Map>() != nullptr && !reduces_rows(node.op) && node.types.size() == 1) ||
                       node.op.as<ops::Reshape>() != nullptr || (slice != nullptr && slice->axis >= axis_);
    return suits && keeps_leading(value) && std::ranges::all_of(node.inputs, keeps_leading);
  }

  Dims with_runs(Value value, const Dim& runs) const {
    Dims shape = rw_.type(value).shape;
    shape.insert(shape.begin() + axis_, runs);
    return shape;
  }

  Value all_runs() {
    Dims shape = shape_;
    shape.back() = runs_;
    shape.emplace_back(length_);
    return rw_.add(ops::Reshape{shape}, {x_});
  }

  // What does not follow from x is repeated. Only the first run's results are kept, so that is always right.
  Value spread(Value value, int depth = kDepth) {
    if (is_first_run(value)) return all_runs();
    if (!swaps(value, depth, /*is_swapped=*/true))
      return rw_.add(ops::Expand{with_runs(value, runs_)}, {rw_.add(ops::Reshape{with_runs(value, 1)}, {value})});
    const Node node = rw_.graph().producer(value);
    rw_.absorb(value);
    std::vector<Value> inputs;
    for (const Value input : node.inputs) inputs.push_back(spread(input, depth - 1));
    if (const auto* slice = node.op.as<ops::Slice>())
      return rw_.add(ops::Slice{slice->axis + 1, slice->start, slice->size, slice->step}, inputs);
    return rw_.add(node.op.as<ops::Map>() != nullptr ? node.op : ops::Reshape{with_runs(value, runs_)}, inputs);
  }

  Rewriter& rw_;
  Value x_;
  Dims shape_;
  int64_t axis_, length_, runs_;
};

// concat(rotary(x[..., :r]), x[..., r:]) -> a choice between x and the rotary of each r columns, which is one program.
std::optional<Value> turn_every_run(Rewriter& rw, Value root) {
  constexpr int64_t kMostRuns = 8;
  const auto* concat = rw.op<ops::Concat>(root);
  const TensorType type = rw.type(root);
  if (concat == nullptr || concat->axis + 1 != type.rank() || rw.graph().producer(root).inputs.size() != 2)
    return std::nullopt;
  const Value turned = rw.input(root, 0);
  const auto* rest = rw.op<ops::Slice>(rw.input(root, 1));
  const Dim length = rw.type(turned).shape.back();
  if (rest == nullptr || rest->axis != concat->axis || rest->start != length || rest->step != 1) return std::nullopt;
  const Value x = rw.input(rw.input(root, 1));
  if (rw.type(x) != type || !length.is_constant() || length == 0 || !type.shape.back().is_constant())
    return std::nullopt;
  const int64_t size = type.shape.back().value();
  if (size % length.value() != 0 || size / length.value() > kMostRuns) return std::nullopt;
  RunSpreader spreader(rw, x, length.value());
  return spreader.swaps(turned) ? std::optional(spreader.join(turned)) : std::nullopt;
}

constexpr std::array kRules{
    Rule{"takes one of each pair", slice_pairs},
    Rule{"swaps two halves, which strides can do", swap_halves},
    Rule{"turns two halves, which one program can do", turn_whole},
    Rule{"keeps some columns, which one program can do", turn_every_run},
};

}  // namespace

std::span<const Rule> rotary_rules() { return kRules; }

}  // namespace fusible
