#include "cpu/interpreter.h"

namespace fusible::cpu {
namespace {

// A result's register is used again after its last reader, so long programs stay in the cache.
class Lowering {
 public:
  explicit Lowering(const Program& program) : program_(program), readers_(program.instructions().size()) {
    for (const Instruction& instruction : program.instructions()) {
      for (const int operand : instruction.operands) ++readers_[operand];
    }
    for (const int output : program.outputs()) ++readers_[output];
  }

  TileCode lower() && {
    for (const Instruction& instruction : program_.instructions()) {
      // An output may be aimed at the caller's memory, so no other value shares its register.
      const bool is_output = std::ranges::count(program_.outputs(), std::ssize(values_)) > 0;
      values_.push_back({lower(instruction), held_as(instruction.dtype), !instruction.operands.empty()});
      if (is_output && values_.back().is_computed) {
        free_.push_back(values_.back().reg);
        values_.back().reg = code_.operations.back().result = code_.registers++;
      }
      for (const int operand : instruction.operands) release(operand);
    }
    for (const int output : program_.outputs()) code_.outputs.push_back(values_[output]);
    return std::move(code_);
  }

 private:
  int lower(const Instruction& instruction) {
    const DType held = held_as(instruction.dtype);
    if (instruction.opcode == Opcode::kInput) {
      code_.inputs.push_back({instruction.input_index(), {code_.registers, held}});
      return code_.registers++;
    }
    if (instruction.opcode == Opcode::kConstant) {
      const Tensor tile = Tensor::allocate(held, {kTile});
      write_element(tile, 0, instruction.literal);
      read({tile.data, held}, Line(std::array{Line::Run{kTile, 0}}), 1, kTile - 1, Pointer{tile.data, held} + 1);
      code_.constants.push_back({tile, code_.registers});
      return code_.registers++;
    }
    const TileCode::Value last = values_[instruction.operands.back()];
    if (instruction.opcode == Opcode::kCast) return lower_cast(last, instruction.dtype);
    std::array<int, 3> operands{};
    std::ranges::transform(instruction.operands, operands.begin(), [&](int operand) { return values_[operand].reg; });
    return emit(find_loop(instruction.opcode, last.dtype), operands);
  }

  int lower_cast(TileCode::Value from, DType to) {
    const int converted = emit(find_conversion(from.dtype, to), {from.reg});
    if (held_as(to) == to) return converted;
    const int widened = emit(find_conversion(to, held_as(to)), {converted});
    free_.push_back(converted);
    return widened;
  }

  int emit(Loop loop, std::array<int, 3> operands) {
    if (free_.empty()) free_.push_back(code_.registers++);
    const int result = free_.back();
    free_.pop_back();
    code_.operations.push_back({loop, operands, result});
    return result;
  }

  // Inputs and constants keep their registers: they are filled before the first operation.
  void release(int value) {
    if (--readers_[value] == 0 && values_[value].is_computed) free_.push_back(values_[value].reg);
  }

  const Program& program_;
  std::vector<int> readers_;
  std::vector<TileCode::Value> values_;
  std::vector<int> free_;
  TileCode code_;
};

}  // namespace

TileCode lower(const Program& program) { return Lowering(program).lower(); }

Interpreter::Interpreter(const TileCode& code)
    : code_(code),
      memory_(allocate_host(code.registers * (kRegisterPitch + 2 * sizeof(void*)))),
      tiles_(static_cast<void**>(room(code.registers))),
      rooms_(tiles_ + code.registers) {
  for (int reg = 0; reg < code.registers; ++reg) tiles_[reg] = rooms_[reg] = room(reg);
  for (const auto& [tile, reg] : code.constants) tiles_[reg] = tile.data;
}

void Interpreter::compute(int64_t count) const {
  for (const auto& [loop, operands, result] : code_.operations) {
    const std::array<const void*, 3> tiles{tiles_[operands[0]], tiles_[operands[1]], tiles_[operands[2]]};
    loop(tiles.data(), tiles_[result], count);
  }
}

}  // namespace fusible::cpu
