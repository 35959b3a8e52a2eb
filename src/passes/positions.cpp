#include "passes/positions.h"

#include <array>
#include <cmath>

#include "ops/ops.h"
#include "passes/canonicalize.h"
#include "passes/node_kinds.h"

namespace fusible {
namespace {

using Found = std::optional<Position>;

// Beyond these a formula could overflow, and is not a position anyway.
constexpr double kLargest = 0x1p30;
constexpr double kLargestNarrow = 16;
constexpr std::size_t kLongestText = 200;
constexpr int kMostVisits = 32;

Position uniform(const Dim& value, const Dims& shape) { return {value, Dims(shape.size())}; }

Position scaled(Position position, const Dim& factor) {
  position.constant = position.constant * factor;
  for (Dim& step : position.steps) step = step * factor;
  return position;
}

// Whether no element of a tensor with this shape is negative.
bool never_negative(const Position& position, const Dims& shape) {
  Dim least = position.constant;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim& step = position.steps[axis];
    if (step.never_negative()) continue;
    if (!(0 - step).never_negative()) return false;
    least = least + step * (shape[axis] - 1);
  }
  return least.never_negative();
}

// The first element of an integer tensor whose elements count up from it.
std::optional<Dim> find_first(const Op& op) {
  if (op.as<ops::Iota>() != nullptr) return 0;
  if (const auto* sizes = op.as<ops::SizeList>(); sizes != nullptr && sizes->values.size() == 1)
    return sizes->values[0];
  const auto* constant = op.as<ops::Constant>();
  if (constant == nullptr || constant->value.count() == 0) return std::nullopt;
  const double first = to_double(read_element(constant->value, 0));
  for (int64_t i = 1, count = constant->value.count(); i < count; ++i) {
    if (to_double(read_element(constant->value, i)) != first + static_cast<double>(i)) return std::nullopt;
  }
  return std::abs(first) < kLargest ? std::optional(static_cast<int64_t>(first)) : std::nullopt;
}

bool holds_positions(DType dtype) { return dtype == DType::kI64 || dtype == DType::kI32 || dtype == DType::kBool; }

class PositionFinder {
 public:
  explicit PositionFinder(const Graph& graph) : graph_(graph) {}

  Found of_value(const ViewChain& value) {
    if (!holds_positions(graph_.type(value.base).dtype) || ++visits_ > kMostVisits) return std::nullopt;
    const ViewChain chain = value.unwrapped(graph_, is_view);
    const Node& node = graph_.producer(chain.base);
    const auto* map = node.op.as<ops::Map>();
    const auto first = find_first(node.op);
    const auto view = first || map != nullptr ? chain.view(graph_) : std::nullopt;
    if (!view) return std::nullopt;
    if (first) return of_counter(*first, *view, graph_.type(chain.base).dtype);
    std::vector<ViewChain> inputs;
    for (const Value input : node.inputs) inputs.push_back({input, chain.views});
    return of_program(map->program, inputs, view->shape())[map->program.outputs()[chain.base.index]];
  }

  std::vector<Found> of_program(const Program& program, std::span<const ViewChain> inputs, const Dims& shape) {
    std::vector<Found> values;
    for (const Instruction& instruction : program.instructions()) {
      std::vector<Found> operands;
      for (const int operand : instruction.operands) operands.push_back(values[operand]);
      const Found value = instruction.opcode == Opcode::kInput ? of_value(inputs[instruction.input_index()])
                          : holds_positions(instruction.dtype) ? apply(instruction, operands, shape)
                                                               : std::nullopt;
      values.push_back(value && is_modest(*value, instruction.dtype) ? value : std::nullopt);
    }
    return values;
  }

 private:
  static Found of_counter(const Dim& first, const View& view, DType dtype) {
    Position position{first + view.offset};
    for (const Axis& axis : view.axes) {
      const auto step = single_stride(axis);
      if (!step) return std::nullopt;
      position.steps.push_back(*step);
    }
    return dtype != DType::kBool || (position.is_uniform() && position.constant.is_constant()) ? Found(position)
                                                                                               : std::nullopt;
  }

  // An int32 wraps at sizes that occur, unless it only counts.
  bool is_modest(const Position& position, DType dtype) const {
    const Sizes sizes(graph_.symbols.size(), 2);
    const auto is_below = [&](const Dim& dim, double limit) {
      return dim.to_string().size() < kLongestText && std::abs(static_cast<double>(dim.evaluate(sizes))) < limit;
    };
    const bool is_narrow = dtype == DType::kI32;
    return is_below(position.constant, is_narrow && !position.constant.is_constant() ? kLargestNarrow : kLargest) &&
           std::ranges::all_of(position.steps,
                               [&](const Dim& step) { return is_below(step, is_narrow ? 2 : kLargest); });
  }

  static Found apply(const Instruction& instruction, std::span<const Found> x, const Dims& shape) {
    using enum Opcode;
    if (instruction.opcode == kConstant) return uniform(std::get<int64_t>(instruction.literal), shape);
    const Found& first = x.front();
    if (!first) return std::nullopt;
    if (instruction.opcode == kSelect) return x[first->constant != 0 ? 1 : 2];
    if (instruction.opcode == kCast) return instruction.dtype != DType::kBool ? first : std::nullopt;
    const Found& second = x.back();
    if (!second) return std::nullopt;
    const Position& a = *first;
    const Position& b = *second;
    switch (instruction.opcode) {
      case kAdd:
        return a - scaled(b, -1);
      case kSubtract:
        return a - b;
      case kMultiply:
        return a.is_uniform() ? scaled(b, a.constant) : b.is_uniform() ? scaled(a, b.constant) : Found();
      case kAnd:
        return instruction.dtype == DType::kBool ? uniform(a.constant * b.constant, shape) : Found();
      case kLess:
      case kLessOrEqual: {
        const Position slack = b - a - uniform(instruction.opcode == kLess ? 1 : 0, shape);
        if (never_negative(slack, shape)) return uniform(1, shape);
        return never_negative(uniform(-1, shape) - slack, shape) ? uniform(0, shape) : Found();
      }
      default:
        return std::nullopt;
    }
  }

  const Graph& graph_;
  int visits_ = 0;
};

// A comparison of positions that is the same everywhere, such as position >= 0, is a splat.
std::optional<Value> decide_comparison(Rewriter& rw, Value root) {
  if (rw.op<ops::Map>(root) == nullptr || rw.type(root).dtype != DType::kBool) return std::nullopt;
  const Found truth = find_position(rw.graph(), {root});
  return truth ? std::optional(add_splat(rw, truth->constant.value(), rw.type(root))) : std::nullopt;
}

// gather(x, consecutive positions) -> a slice of x. The positions may also repeat along some axes.
std::optional<Value> slice_by_positions(Rewriter& rw, Value root) {
  const auto* gather = rw.op<ops::Gather>(root);
  const Found indices = gather != nullptr ? find_position(rw.graph(), {rw.input(root, 1)}) : std::nullopt;
  if (!indices) return std::nullopt;
  const int64_t axis = gather->axis;
  Dims shape = rw.type(root).shape;
  Dim count = 1;
  for (auto i = std::ssize(indices->steps) - 1; i >= 0; --i) {
    Dim& size = shape[axis + i];
    if (indices->steps[i] == 0) size = 1;
    if (size != 1 && indices->steps[i] != count) return std::nullopt;
    count = count * size;
  }
  const Dim spare = rw.type(rw.input(root)).shape[axis] - indices->constant - count;
  if (!indices->constant.never_negative() || !spare.never_negative()) return std::nullopt;
  const Value slice = rw.add(ops::Slice{axis, indices->constant, count}, {rw.input(root)});
  return rw.add(ops::Expand{rw.type(root).shape}, {rw.add(ops::Reshape{shape}, {slice})});
}

constexpr std::array kRules{
    Rule{"compares positions, always with one result", decide_comparison},
    Rule{"picks consecutive elements, which strides can do", slice_by_positions},
};

}  // namespace

bool Position::is_uniform() const { return std::ranges::count(steps, Dim(0)) == std::ssize(steps); }

Position operator-(const Position& a, const Position& b) {
  Position difference{a.constant - b.constant};
  std::ranges::transform(a.steps, b.steps, std::back_inserter(difference.steps), std::minus());
  return difference;
}

Found find_position(const Graph& graph, const ViewChain& value) { return PositionFinder(graph).of_value(value); }

std::vector<Found> find_positions(const Graph& graph, const Program& program, std::span<const ViewChain> inputs,
                                  const Dims& shape) {
  return PositionFinder(graph).of_program(program, inputs, shape);
}

std::span<const Rule> position_rules() { return kRules; }

}  // namespace fusible
