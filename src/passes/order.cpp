// The order of a program's operands and inputs follows from its meaning, not from its spelling.
#include <algorithm>
#include <limits>

#include "passes/simplify.h"

namespace fusible {
namespace {

struct Key {
  bool is_constant = false;
  std::uint64_t form = 0;
  int rank = std::numeric_limits<int>::max();
  auto operator<=>(const Key&) const = default;
};

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15;
  return hash ^ (hash >> 29);
}

}  // namespace

bool commutes(Opcode opcode) {
  using enum Opcode;
  return std::ranges::count(std::array{kAdd, kMultiply, kMin, kMax, kEqual, kAnd, kOr, kXor}, opcode) > 0;
}

std::vector<int> order_program(Program& program, std::span<const InputKey> inputs, int fixed) {
  Program sorted;
  std::vector<Key> keys;
  std::vector<int> moved;
  for (Instruction instruction : program.instructions()) {
    if (commutes(instruction.opcode))
      std::ranges::stable_sort(instruction.operands, {}, [&](int i) { return keys[i]; });
    Key key{instruction.opcode == Opcode::kConstant,
            mix(mix(1, static_cast<int>(instruction.opcode)), static_cast<int>(instruction.dtype))};
    if (instruction.opcode == Opcode::kInput) {
      key.form = mix(key.form, inputs[instruction.input_index()].kind);
      key.rank = inputs[instruction.input_index()].rank;
    }
    for (int& operand : instruction.operands) {
      key.form = mix(key.form, keys[operand].form);
      key.rank = std::min(key.rank, keys[operand].rank);
      operand = moved[operand];
    }
    keys.push_back(key);
    moved.push_back(sorted.add(std::move(instruction)));
  }
  for (const int output : program.outputs()) sorted.add_output(moved[output]);
  sorted = sorted.pruned();

  program = {};
  std::vector<int> order;
  for (Instruction instruction : sorted.instructions()) {
    if (instruction.opcode == Opcode::kInput && instruction.input_index() >= fixed) {
      order.push_back(instruction.input_index());
      instruction.literal = int64_t{fixed + std::ssize(order) - 1};
    }
    program.add(std::move(instruction));
  }
  for (const int output : sorted.outputs()) program.add_output(output);
  return order;
}

}  // namespace fusible
