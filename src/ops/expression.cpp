#include "ops/expression.h"

#include "base/error.h"

namespace fusible {

Expr Expr::apply(Opcode opcode, std::initializer_list<Expr> operands) {
  const Expr* typed = nullptr;
  for (const Expr& operand : operands) {
    if (operand.program_ != nullptr) typed = &operand;
  }
  if (typed == nullptr) bug("a formula has only numbers");
  std::vector<int> instructions;
  for (const Expr& operand : operands) {
    instructions.push_back((operand.program_ != nullptr ? operand : typed->constant(operand.number_)).instruction_);
  }
  return {*typed->program_, typed->program_->apply(opcode, std::move(instructions))};
}

Program Expr::finish(std::span<const Expr> outputs) {
  Program program = *outputs.front().program_;
  for (const Expr& output : outputs) program.add_output(output.instruction_);
  return program.pruned();
}

}  // namespace fusible
