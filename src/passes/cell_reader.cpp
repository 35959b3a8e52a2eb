#include "passes/cell_reader.h"

#include <algorithm>

#include "ops/ops.h"

namespace fusible {
namespace {

// Far more than any cell has, and few enough for the stack.
constexpr int kMostVisits = 1024;

bool is_float32_at_most(DType dtype) { return dtype == DType::kF32 || is_half(dtype); }

bool changes_float_type(const Program& program, const Instruction& instruction) {
  return instruction.opcode == Opcode::kCast && is_float32_at_most(instruction.dtype) &&
         is_float32_at_most(program.dtype_of(instruction.operands[0]));
}

bool only_adds(const Program& program) {
  return std::ranges::all_of(program.instructions(), [&](const Instruction& instruction) {
    return is_float32_at_most(instruction.dtype) &&
           (instruction.opcode == Opcode::kInput || instruction.opcode == Opcode::kAdd ||
            changes_float_type(program, instruction));
  });
}

bool has_one_axis_of_rows(const Dims& shape) {
  return std::count_if(shape.begin(), shape.end() - 1, [](const Dim& size) { return size != 1; }) <= 1;
}

}  // namespace

Value without_regrouping(const Graph& graph, Value value) {
  while (true) {
    const Node& node = graph.producer(value);
    const Dims& shape = graph.type(value).shape;
    if (shape.empty() || node.inputs.size() != 1 || graph.type(node.inputs[0]).rank() == 0) return value;
    const bool regroups =
        node.op.as<ops::Reshape>() != nullptr || (node.op.as<ops::Expand>() != nullptr && has_one_axis_of_rows(shape));
    if (!regroups || graph.type(node.inputs[0]).shape.back() != shape.back()) return value;
    value = node.inputs[0];
  }
}

std::optional<int> CellReader::read(Value value) {
  if (graph_.type(value).rank() == 0 || graph_.type(value).shape.back() != units_) return std::nullopt;
  const auto sum = read(value, 0);
  return sum ? std::optional(finish(*sum)) : std::nullopt;
}

std::optional<Value> CellReader::value_of(int instruction) const {
  for (const auto& [place, sum] : known_) {
    if (sum.computed == instruction && sum.given.empty() && graph_.type(place.first).shape.back() == units_)
      return place.first;
  }
  return std::nullopt;
}

int CellReader::add_input(CellInput input) {
  inputs.push_back(std::move(input));
  return program.input(static_cast<int>(inputs.size()) - 1, DType::kF32);
}

int CellReader::finish(const Sum& sum) {
  if (sum.given.empty()) return sum.computed.value();
  const DType dtype = graph_.type(sum.given[0].value).dtype;
  const int given = add_input({sum.given});
  if (dtype == DType::kBool) return program.cast(given, dtype);
  return sum.computed ? program.apply(Opcode::kAdd, {given, *sum.computed}) : given;
}

CellReader::Sum CellReader::add(const Sum& a, const Sum& b) {
  Sum sum = a;
  sum.given.insert(sum.given.end(), b.given.begin(), b.given.end());
  if (b.computed) sum.computed = a.computed ? program.apply(Opcode::kAdd, {*a.computed, *b.computed}) : b.computed;
  return sum;
}

std::optional<CellReader::Sum> CellReader::read(Value value, int64_t column) {
  value = without_regrouping(graph_, value);
  const DType dtype = graph_.type(value).dtype;
  if (++visits_ > kMostVisits || (!is_float32_at_most(dtype) && dtype != DType::kBool)) return std::nullopt;
  const Role role = role_of_(value);
  if (role == Role::kState) return Sum{add_input({{{value, column}}})};
  if (role == Role::kGiven) return read_node(value, column).value_or(Sum{{}, {{value, column}}});
  if (const auto found = known_.find({value, column}); found != known_.end()) return found->second;
  const auto sum = read_node(value, column);
  if (sum) known_.emplace(std::pair(value, column), *sum);
  return sum;
}

// A value that is given is only followed through sums, to find the biases and the input's product.
std::optional<CellReader::Sum> CellReader::read_node(Value value, int64_t column) {
  const Node& node = graph_.producer(value);
  const bool is_given = role_of_(value) == Role::kGiven;
  if (node.types.size() != 1) return std::nullopt;
  if (const auto* map = node.op.as<ops::Map>()) {
    return map->program.reduces_rows() || (is_given && !only_adds(map->program)) ? std::nullopt
                                                                                 : read_map(node, column);
  }
  if (node.op.as<ops::MatMul>() != nullptr) return read_product(node, column);
  const auto* slice = node.op.as<ops::Slice>();
  if (slice == nullptr || slice->step != 1 || !slice->start.is_constant()) return std::nullopt;
  const Dims& shape = graph_.type(node.inputs[0]).shape;
  if (slice->axis == std::ssize(shape) - 1) return read(node.inputs[0], column + slice->start.value());
  // Rows that have been given an axis of gates.
  const Node& gates = graph_.producer(node.inputs[0]);
  if (slice->axis != std::ssize(shape) - 2 || slice->size != 1 || gates.op.as<ops::Reshape>() == nullptr ||
      shape.back() != units_ || graph_.type(gates.inputs[0]).rank() == 0 ||
      graph_.type(gates.inputs[0]).shape.back() != shape[slice->axis] * units_) {
    return std::nullopt;
  }
  return read(gates.inputs[0], column + slice->start.value() * units_);
}

std::optional<CellReader::Sum> CellReader::read_map(const Node& node, int64_t column) {
  const Program& code = node.op.as<ops::Map>()->program;
  std::vector<Sum> values;
  for (Instruction instruction : code.instructions()) {
    if (instruction.opcode == Opcode::kInput) {
      const auto sum = read(node.inputs[instruction.input_index()], column);
      if (!sum) return std::nullopt;
      values.push_back(*sum);
    } else if (changes_float_type(code, instruction)) {
      values.push_back(values[instruction.operands[0]]);
    } else if (instruction.opcode == Opcode::kAdd && is_float32_at_most(instruction.dtype)) {
      values.push_back(add(values[instruction.operands[0]], values[instruction.operands[1]]));
    } else {
      for (int& operand : instruction.operands) operand = finish(values[operand]);
      if (is_half(instruction.dtype)) instruction.dtype = DType::kF32;
      values.push_back({program.add(std::move(instruction))});
    }
  }
  return values[code.outputs()[0]];
}

// The operand may be the input and the state side by side.
std::optional<CellReader::Sum> CellReader::read_product(const Node& node, int64_t column) {
  const Value weights = node.inputs[1];
  const TensorType& type = graph_.type(weights);
  if (type.rank() != 2 || !is_static(type.shape) || role_of_(weights) != Role::kGiven) return std::nullopt;
  std::vector parts{without_regrouping(graph_, node.inputs[0])};
  const Node& operand = graph_.producer(parts[0]);
  const auto* concat = operand.op.as<ops::Concat>();
  if (concat != nullptr && concat->axis == operand.types[0].rank() - 1) parts = operand.inputs;
  Sum sum;
  int64_t row = 0;
  for (const Value whole : parts) {
    const Columns term{without_regrouping(graph_, whole), column, weights, row};
    const Dim& depth = graph_.type(term.value).shape.back();
    const Role role = role_of_(term.value);
    if (!depth.is_constant() || (role != Role::kGiven && depth != units_)) return std::nullopt;
    row += depth.value();
    const auto computed = role == Role::kComputed ? read(term.value) : std::nullopt;
    if (role == Role::kComputed && !computed) return std::nullopt;
    sum = add(sum, role == Role::kGiven ? Sum{{}, {term}} : Sum{add_input({{term}, computed})});
  }
  return sum;
}

}  // namespace fusible
