#include "passes/single_steps.h"

#include "ops/ops.h"

namespace fusible {
namespace {

using ops::Recurrence;

class Speller {
 public:
  Speller(Builder& builder, const Node& node) : b_(builder), node_(node), op_(*node.op.as<Recurrence>()) {}

  std::vector<Value> spell() {
    std::vector<Value> results;
    for (int64_t state = 0; state < op_.states; ++state) {
      const Value next = b_.cast(value_of(cell().outputs()[state]), dtype_);
      results.push_back(b_.unsqueeze(b_.broadcast_to(next, rows_), 0));
    }
    results.insert(results.begin(), b_.reshape(results[0], node_.types[0].shape));
    return results;
  }

 private:
  const Program& cell() const { return op_.cells[0]; }

  // A node for each instruction, so that a state is a value of the graph.
  Value value_of(int number) {
    if (const auto found = values_.find(number); found != values_.end()) return found->second;
    Instruction instruction = cell().instructions()[number];
    if (instruction.opcode == Opcode::kInput) return values_[number] = input(instruction.input_index());
    if (instruction.opcode == Opcode::kConstant) return b_.splat(instruction.literal, instruction.dtype, rows_);
    Program program;
    std::vector<Value> inputs;
    for (int& operand : instruction.operands) {
      inputs.push_back(value_of(operand));
      operand = program.input(static_cast<int>(inputs.size()) - 1, b_.dtype(inputs.back()));
    }
    program.add_output(program.add(std::move(instruction)));
    return values_[number] = b_.add(ops::Map{std::move(program)}, inputs);
  }

  Value state(int64_t number) { return b_.reshape(node_.inputs[Recurrence::kFirstState + number], rows_); }

  Value input(int64_t number) {
    if (number < ways_) return b_.reshape(take_columns(step_inputs(), number), rows_);
    const Value parameters = node_.inputs[Recurrence::kParameters];
    const int64_t parameter = number - ways_;
    const int64_t state_number = parameter - b_.shape(parameters)[1].value();
    if (state_number < 0) return b_.broadcast_to(b_.reshape(b_.slice(parameters, 1, parameter, 1), {units_}), rows_);
    const int64_t gate = state_number - op_.states;
    if (gate < 0) return b_.cast(state(state_number), DType::kF32);
    const Value operand = gate < op_.product_gates[0] ? state(0) : b_.cast(value_of(cell().outputs().back()), dtype_);
    const Value weights = b_.reshape(b_.slice(node_.inputs[Recurrence::kWeights], 1, gate, 1), {units_, units_});
    return b_.matmul(operand, b_.transpose(weights, {1, 0}), DType::kF32);
  }

  // With each unit's inputs side by side in a row, as the input product gives them.
  Value step_inputs() {
    const Value given = node_.inputs[Recurrence::kStepInputs];
    const Node& node = b_.graph().producer(given);
    const bool splits_rows = node.op.as<ops::Reshape>() != nullptr && has_all_columns(node.inputs[0]);
    return splits_rows ? node.inputs[0] : b_.reshape(given, {rows_[0], units_ * ways_});
  }

  bool has_all_columns(Value value) const { return b_.rank(value) > 0 && b_.shape(value).back() == units_ * ways_; }

  // One input of each unit. It is taken from the weights and the bias, so that their product can be made again.
  Value take_columns(Value value, int64_t way, int depth = 0) {
    constexpr int kDeepest = 2;
    Node node = b_.graph().producer(value);
    Dims shape = b_.shape(value);
    shape.back() = units_;
    const auto take = [&](Value whole) { return b_.slice(whole, b_.rank(whole) - 1, way, units_, ways_); };
    const auto* map = node.op.as<ops::Map>();
    if (node.op.as<ops::MatMul>() != nullptr) return b_.add(node.op, {node.inputs[0], take(node.inputs[1])});
    if (node.op.as<ops::Expand>() != nullptr && has_all_columns(node.inputs[0]))
      return b_.broadcast_to(take(node.inputs[0]), shape);
    if (map == nullptr || map->program.reduces_rows() || node.types.size() > 1 || depth == kDeepest) return take(value);
    for (Value& input : node.inputs) input = take_columns(input, way, depth + 1);
    return b_.add(node.op, node.inputs);
  }

  Builder& b_;
  const Node& node_;
  const Recurrence& op_;
  const DType dtype_ = node_.types[0].dtype;
  const Dim units_ = node_.types[0].shape.back();
  const Dims rows_{node_.types[0].shape[1], units_};
  const int64_t ways_ = b_.shape(node_.inputs[Recurrence::kStepInputs]).back().value();
  std::map<int, Value> values_;  // By instruction.
};

}  // namespace

bool is_single_step(const Node& node) {
  const auto* op = node.op.as<Recurrence>();
  return op != nullptr && op->cells.size() == 1 && node.types[0].shape[0] == 1 &&
         std::ssize(node.inputs) == op->lengths_index();
}

std::vector<Value> spell_single_step(Builder& b, const Node& node) {
  b.set_sources(node.sources);
  return Speller(b, node).spell();
}

}  // namespace fusible
