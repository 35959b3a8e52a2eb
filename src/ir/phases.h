#pragma once

#include <algorithm>
#include <vector>

#include "ir/program.h"

namespace fusible {

/// For each instruction, how many passes over a row its reductions take. A reduction counts its own.
inline std::vector<int> count_phases(const Program& program) {
  std::vector<int> phases;
  for (const Instruction& instruction : program.instructions()) {
    int before = 0;
    for (const int operand : instruction.operands) before = std::max(before, phases[operand]);
    phases.push_back(before + (is_row_reduction(instruction.opcode) ? 1 : 0));
  }
  return phases;
}

}  // namespace fusible
