#include "kernels/product/main_loop.h"

#include <algorithm>
#include <cmath>

#include "kernels/work.h"

namespace fusible {
namespace {

constexpr int kStageRowBytes = 128;
constexpr int kBarrierBytes = 256;

}  // namespace

int MainLoop::spare_bytes() const {
  constexpr int kSlots = 16, kSlotBytes = 8 * 8;
  if (splits * row_blocks == 1) return 0;
  return kBarrierBytes +
         (splits > 1 ? (splits - 1) * std::max(tile_m / splits, 16) * tile_n * 4 : kSlots * row_blocks * kSlotBytes);
}

int64_t MainLoop::block_depth() const { return kStageRowBytes / static_cast<int64_t>(size_of(storage_of(operand))); }

int MainLoop::stages(const Target& target) const {
  const int free_bytes =
      target.shared_bytes - (uses_wgmma ? kBarrierBytes + spare_bytes() : 0) - held_rows() * kStageRowBytes;
  return std::min(free_bytes / (streamed_rows() * kStageRowBytes), uses_wgmma ? 8 : 4);
}

int MainLoop::shared_bytes(const Target& target) const {
  const int pipeline = (stages(target) * streamed_rows() + held_rows()) * kStageRowBytes;
  return uses_wgmma ? pipeline + kBarrierBytes + spare_bytes() : pipeline;
}

double MainLoop::predict_clocks(const Target& target, double depth, double blocks, double l2_rate) const {
  const double row_bytes =
      std::ceil(depth * static_cast<double>(size_of(storage_of(operand))) / kStageRowBytes) * kStageRowBytes;
  const double flops = 2.0 * tile_m * tile_n * row_bytes / static_cast<double>(size_of(storage_of(operand)));
  // Shuffles hold float32 to a sixth of its rate, and `mma.sync` reaches about 60% of `wgmma`'s.
  const double efficiency = operand == Operand::kFp32 ? 0.16 : target.has_wgmma() && !uses_wgmma ? 0.6 : 1;
  const double l2_bytes_per_clock = std::min(60.0, l2_rate * target.multiprocessors / blocks);
  return std::max(flops / (efficiency * flops_per_clock(target, operand)),
                  (a_box() + (held_blocks > 0 ? 0 : parts * b_box())) * row_bytes / l2_bytes_per_clock);
}

double MainLoop::shared_memory_clocks() const {
  constexpr double kClocksForARow = 1.25;
  return uses_wgmma ? kClocksForARow * (tile_m / 64.0 * (64 + tile_n) + streamed_rows()) : 0;
}

void MainLoop::define(Source& source, const Target& target) const {
  source.define("kTileM", tile_m);
  source.define("kTileN", tile_n);
  source.define("kParts", parts);
  source.define("kStages", stages(target));
  source.define("kTakesTurns", takes_turns ? 1 : 0);
  source.define("kPromotes", promotes ? 1 : 0);
  source.define("kGroup", group);
  source.define("kSplits", splits);
  source.define("kChains", chains ? 1 : 0);
  source.define("kHeldBlocks", held_blocks);
  source.define("kStageRows", streamed_rows());
  source.define("kHeldRows", held_block_rows());
  source.define("kASharers", a_sharers());
  source.define("kBSharers", b_sharers());
  source.define("kRowBlocks", row_blocks);
  source.define("kColumnWarps", column_warps);
  source.include("product/tile.cuh");
  if (!uses_wgmma) return source.include("product/mma_loop.cuh");
  source.include("common/pipeline.cuh");
  source.include("common/wgmma.cuh");
  source.add(write_wgmma(tile_n, operand, FirstOperand::kShared));
  source.include("product/wgmma_loop.cuh");
  source.include("product/cluster_sums.cuh");
}

}  // namespace fusible
