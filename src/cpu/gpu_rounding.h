// What the CPU needs to round operands as a GPU does, so that a model's accuracy can be checked without one.
#pragma once

#include "cpu/launch.h"

namespace fusible::cpu {

std::shared_ptr<Executable> load_pack_rows(const Region& region);

/// The region, with each store's `Access::scale` as a factor in its program.
Region with_scales_in_program(Region region);

/// Rounds to the operand's number of significant bits, and keeps float32's range.
void round_significands(std::span<float> values, Operand operand);

}  // namespace fusible::cpu
