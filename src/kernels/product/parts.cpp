#include "kernels/product/parts.h"

namespace fusible {

Dim depth_of(const Region& region) {
  if (!region.image) return size_of(region.operands[0].view.axes[2]);
  const int64_t stage = MainLoop{.operand = region.as<anchor::Product>()->operand}.block_depth();
  return element_count(region.image->windows.sizes) * round_up(region.image->shape.back().value(), stage);
}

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

}  // namespace fusible
