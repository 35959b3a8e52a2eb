#include <algorithm>
#include <cmath>

#include "kernels/attention/parts.h"
#include "kernels/common/epilogue.h"
#include "kernels/families.h"
#include "kernels/work.h"

namespace fusible {
namespace {

// What mma_loop.cuh makes of a tactic.
struct Shaping {
  Shaping(const Region& region, const Target& target, const Tactic::Settings& settings)
      : sizes(region),
        warps(settings.at("warps")),
        row_tiles(settings.at("rows") / 16),
        keys(settings.at("keys")),
        sharing{sizes, queries(), keys, settings.contains("split") ? settings.at("split") : 1} {
    const auto element_bytes = static_cast<int64_t>(size_of(region.operands[0].dtype));
    const int64_t depth_pitch = round_up(sizes.depth * element_bytes, 64) | 64;
    const int64_t value_pitch = round_up(sizes.values, 16) * element_bytes + 16;
    shared_bytes = queries() * depth_pitch + int64_t{2} * keys * (depth_pitch + value_pitch);
    const int64_t fixed = 48 + (element_bytes == 4 ? 32 : 0) + std::max<int64_t>(sizes.depth - 64, 0) / 8;
    const int64_t weights = element_bytes == 2 ? keys / 4 : 0;
    const int64_t of_a_tile = (keys + round_up(sizes.values, 16)) / 2 + 16 + 4 * sizes.score_loads +
                              std::max(weights, sizes.score_loads * keys / 4);
    registers = round_up(fixed + std::max(row_tiles * of_a_tile, int64_t{6} * sharing.most_splits), 8);
    sharing.room = blocks_at_once(target) * target.multiprocessors;
  }

  int64_t blocks_at_once(const Target& target) const {
    int blocks = static_cast<int>(std::clamp<int64_t>(512 / registers * 4 / warps, 1, 16));
    while (blocks > 1 && shared_bytes > shared_bytes_of_each(target, blocks)) --blocks;
    return blocks;
  }
  int queries() const { return 16 * row_tiles * warps; }
  Dim blocks() const { return sharing.splits() * sharing.tasks(); }

  AttentionSizes sizes;
  int warps, row_tiles, keys;
  Sharing sharing;
  int64_t shared_bytes = 0, registers = 0;
};

class MmaAttention final : public Family {
 public:
  std::string_view name() const override { return "mma_attention"; }
  bool serves(const Region& region) const override { return region.as<anchor::Attention>() != nullptr; }

  std::vector<Tactic::Settings> candidates(const Problem& problem) const override {
    std::vector<Tactic::Settings> all;
    for (const auto& [warps, rows] : {std::pair{4, 32}, {8, 16}, {4, 16}, {2, 16}, {1, 16}}) {
      for (const int keys : {128, 64, 32, 16}) {
        const Tactic::Settings settings{{"warps", warps}, {"rows", rows}, {"keys", keys}};
        const Shaping s(problem.region, problem.target, settings);
        const bool wastes =
            (warps > 1 && problem.count(s.sizes.queries) <= s.queries() / 2) || problem.count(s.sizes.keys) <= keys / 2;
        const bool is_last_resort = warps == 1 && keys == 16;
        const bool fits = s.registers <= 240 && s.shared_bytes <= problem.target.shared_bytes;
        if (is_last_resort || (!wastes && fits)) all.push_back(settings);
        // With few queries, the idle warps still load.
        if (!fits || rows > 16 || warps != 4) continue;
        for (const int splits : s.sharing.useful_splits(problem)) all.emplace_back(settings)["split"] = splits;
      }
    }
    return all;
  }

  double predict_us(const Problem& problem, const Tactic& tactic) const override {
    constexpr double kTileLatencyClocks = 700;
    const Target& target = problem.target;
    const Operand operand = problem.region.as<anchor::Attention>()->operand;
    const Shaping s(problem.region, target, tactic.settings);
    const double blocks = std::max(std::ceil(problem.at(s.blocks()) / target.multiprocessors), 1.0);
    const double together = std::min(static_cast<double>(s.blocks_at_once(target)), blocks);

    const auto width = static_cast<double>(s.sizes.depth + s.sizes.values);
    const double tile_bytes = s.keys * width * static_cast<double>(size_of(storage_of(operand)));
    const double rate = flops_per_clock(target, operand) * (operand == Operand::kFp32 ? 0.16 : 0.7) / 4;
    const double of_a_warp =
        s.row_tiles * (16.0 * s.keys * (2 * width / rate + 7.0 / 32) + static_cast<double>(s.sizes.values) / 2 + 80);
    const double shared = together * s.warps * tile_bytes / 128;
    const double busy = std::max({std::ceil(together * s.warps / 4) * of_a_warp, shared, together * tile_bytes / 30});
    // Blocks drift apart and hide each other's waits, and the warps of one block do not.
    const double tile = std::max(busy, of_a_warp + kTileLatencyClocks) + 0.3 * busy / together;
    const double busy_us = blocks / together * (s.sharing.key_tiles(problem) + 1) * tile / target.clocks_per_us;
    return kMemoryLatencyUs + std::max(busy_us, count_work(problem).memory_us) +
           s.sharing.joining_clocks(problem, 32 * s.warps) / target.clocks_per_us;
  }

  Kernel build(const Region& shaped, const Target& target, const Tactic& tactic) const override {
    const Shaping s(shaped, target, tactic.settings);
    const Region region = with_three_axes(shaped, 2, 1);
    Source source(region, target);
    define_softmax(source, shaped, region, s.sharing);
    source.define("kWarps", s.warps);
    source.define("kRowTiles", s.row_tiles);
    source.define("kSharedBytes", s.shared_bytes);
    source.define("kBlocksAtOnce", s.blocks_at_once(target));
    source.include("attention/tile.cuh");
    source.include("attention/mma_loop.cuh");
    return source.finish({.threads = 32 * s.warps,
                          .blocks = s.blocks(),
                          .shared_bytes = static_cast<int>(s.shared_bytes),
                          .scratch_bytes = s.sharing.scratch_bytes(),
                          .counted = {s.sizes.queries, s.sizes.keys}});
  }
};

}  // namespace

const Family& families::mma_attention() {
  static const MmaAttention family;
  return family;
}

}  // namespace fusible
