#include "kernels/product/parts.h"

#include <algorithm>
#include <numeric>

#include "kernels/common/epilogue.h"

namespace fusible {
namespace {

// As many pieces as there are registers for, beside the sums.
int64_t pieces_ahead(const Region& region, int64_t vector) {
  int64_t bytes = 4;
  for (const Access& load : region.loads) {
    const int rows = single_stride(load.view.axes[1]) == 0 ? 1 : 2;
    if (single_stride(load.view.axes[2]) != 0)
      bytes += rows * std::max<int64_t>(vector * static_cast<int64_t>(size_of(load.dtype)), 4);
  }
  return std::clamp<int64_t>((region.program.reduces_rows() ? 150 : 200) / bytes - 1, 0, 4);
}

}  // namespace

Dim depth_of(const Region& region) { return size_of(region.operands[0].view.axes[2]); }

TensorMap map_operand(const Region& region, int side, int box_rows, int group) {
  const View& view = region.operands[side].view;
  const Dims shape = view.shape();
  const Dim batch_stride = single_stride(view.axes[0]).value();
  const Dim pitch = single_stride(view.axes[1]).value();
  // One matrix serves a whole batch whose stride is 0.
  TensorMap map{side,
                region.operands[side].dtype,
                shape[2],
                {{shape[1], pitch, box_rows}, {max(shape[0] * min(batch_stride, 1), 1), batch_stride}}};
  if (group > 8) {
    map.axes = {{2, pitch, 2},
                {4, pitch * (group / 4), 4},
                {group / 8, pitch * 2, group / 8},
                {floor_div(shape[1], group), pitch * group, box_rows / group}};
  }
  return map;
}

// The copy engine can shuffle only whole groups of one matrix.
int group_for(const Region& region, bool uses_wgmma) {
  const bool is_narrow =
      std::ranges::all_of(region.stores, [](const Access& store) { return size_of(store.dtype) <= 2; });
  const int64_t divisor = region.domain[2].known_divisor() * (uses_wgmma ? 1 : 4);
  if (uses_wgmma && single_stride(region.operands[1].view.axes[0]) != 0) return 8;
  return static_cast<int>(std::max<int64_t>(std::gcd(divisor, is_narrow ? 32 : 16), 8));
}

bool may_repeat_rows(const Access& operand) {
  const Axis& rows = operand.view.axes[1];
  return !rows.empty() && !(rows[0].stride - 1).never_negative() &&
         rows[0].stride != aligned_pitch(size_of(operand.view.axes[2]));
}

double count_instructions(const Program& program) {
  double count = 0;
  for (const Instruction& instruction : program.instructions()) {
    const bool is_function = instruction.opcode >= Opcode::kSqrt && instruction.opcode <= Opcode::kSoftplus;
    if (instruction.opcode > Opcode::kConstant) count += is_function ? 8 : 1;
  }
  return count;
}

void define_strip(Source& source, const Region& region, const MainLoop& loop) {
  source.add(write_epilogue(region, DType::kF32));
  const int64_t divisor = region.domain[2].known_divisor();
  const int64_t vector = std::gcd(loop.group / 4, divisor);
  source.define("kVector", vector);
  source.define("kAhead", pieces_ahead(region, vector));
  const bool is_ragged = divisor % loop.tile_n != 0;
  const bool shifts = is_ragged && (region.domain[2] - loop.tile_n).never_negative();
  source.define("kShifts", shifts ? 1 : 0);
  source.define("kHasEdge", is_ragged && !shifts ? 1 : 0);
  source.define_size("row_count", region.domain[1]);
  source.define_size("column_count", region.domain[2]);
  source.include("product/strip.cuh");
}

}  // namespace fusible
