#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kernels/common/epilogue.h"
#include "kernels/common/source.h"
#include "kernels/families.h"
#include "kernels/work.h"

namespace fusible {
namespace {

using anchor::Attention;

Dim key_count(const Region& region) { return size_of(region.operands[1].view.axes[2]); }

// What attention.cuh makes of a tactic.
struct Shaping {
  Shaping(const Region& region, const Tactic::Settings& settings)
      : warps(settings.at("warps")),
        row_tiles(settings.at("rows") / 16),
        keys(settings.at("keys")),
        depth(size_of(region.operands[0].view.axes[3]).value()),
        values(region.domain[3].value()) {
    const auto element_bytes = static_cast<int64_t>(size_of(region.operands[0].dtype));
    const int64_t depth_pitch = round_up(depth * element_bytes, 64) | 64;
    shared_bytes =
        queries() * depth_pitch + int64_t{2} * keys * (depth_pitch + round_up(values, 16) * element_bytes + 16);
    const int64_t score_loads = std::ssize(region.operands) - Attention::kFirstScoreLoad;
    registers = 48 + row_tiles * ((keys + round_up(values, 16)) / 2 + 16 + score_loads * (4 + keys / 4));
  }

  int queries() const { return 16 * row_tiles * warps; }
  Dim blocks(const Region& region) const {
    return region.domain[0] * region.domain[1] * ceil_div(region.domain[2], queries());
  }

  int warps, row_tiles, keys;
  int64_t depth, values, shared_bytes = 0, registers = 0;
};

std::string write_score(const Region& region) {
  std::string offsets;
  std::string locate;
  for (std::size_t i = Attention::kFirstScoreLoad; i < region.operands.size(); ++i) {
    offsets += fmt::format("  Index row{} = 0;\n", i);
    locate += fmt::format("    row{0} = Input<{0}>::offset(a, head, query, 0);\n", i);
  }
  const auto input = [](int i) {
    return i == 0 ? "sum"
                  : fmt::format("load_at<Input<{0}>>(a, row{0} + Input<{0}>::column(a, key))",
                                Attention::kFirstScoreLoad + i - 1);
  };
  return fmt::format(R"(struct Score {{
{}  Score() = default;
  __forceinline__ Score(const Arguments& a, Index head, Index query) {{
{}  }}
  __forceinline__ float operator()(const Arguments& a, int key, float sum) const {{
{}    return sum;
  }}
}};)",
                     offsets, locate, Source::print(region.as<Attention>()->score, input, [](int) { return "sum"; }));
}

class MmaAttention final : public Family {
 public:
  std::string_view name() const override { return "mma_attention"; }
  bool serves(const Region& region) const override { return region.as<Attention>() != nullptr; }

  std::vector<Tactic::Settings> candidates(const Problem& problem) const override {
    const Region& region = problem.region;
    std::vector<Tactic::Settings> all;
    for (const auto& [warps, rows] : {std::pair{4, 32}, {8, 16}, {4, 16}, {2, 16}, {1, 16}}) {
      for (const int keys : {128, 64, 32, 16}) {
        const Tactic::Settings settings{{"warps", warps}, {"rows", rows}, {"keys", keys}};
        const Shaping shaping(region, settings);
        const bool wastes = (warps > 1 && problem.count(region.domain[2]) <= shaping.queries() / 2) ||
                            problem.count(key_count(region)) <= keys / 2;
        const bool is_last_resort = warps == 1 && keys == 16;
        if (is_last_resort ||
            (!wastes && shaping.registers <= 240 && shaping.shared_bytes <= problem.target.shared_bytes))
          all.push_back(settings);
      }
    }
    return all;
  }

  double predict_us(const Problem& problem, const Tactic& tactic) const override {
    constexpr double kTileLatencyClocks = 700;
    const Target& target = problem.target;
    const Operand operand = problem.region.as<Attention>()->operand;
    const Shaping s(problem.region, tactic.settings);
    const double blocks = std::max(std::ceil(problem.at(s.blocks(problem.region)) / target.multiprocessors), 1.0);
    const auto room =
        static_cast<double>(std::min(2048 / (s.warps * s.registers), target.shared_bytes / s.shared_bytes));
    const double together = std::clamp(room, 1.0, blocks);

    const auto width = static_cast<double>(s.depth + s.values);
    const double rate = flops_per_clock(target, operand) * (operand == Operand::kFp32 ? 0.16 : 0.7) / 4;
    const double of_a_warp = 16.0 * s.row_tiles * s.keys * (2 * width / rate + 7.0 / 32);
    const double shared = together * s.warps * s.keys * width * static_cast<double>(size_of(storage_of(operand))) / 128;
    const double busy = std::max(std::ceil(together * s.warps / 4) * of_a_warp, shared);
    const double tile = std::max(busy, kTileLatencyClocks + of_a_warp) + 0.1 * kTileLatencyClocks;
    const double tiles =
        std::ceil(problem.at(key_count(problem.region)) / s.keys) * (problem.region.as<Attention>()->causal ? 0.6 : 1);
    const double busy_us = blocks / together * (tiles + 1) * tile / target.clocks_per_us;
    return kMemoryLatencyUs + std::max(busy_us, count_work(problem).memory_us);
  }

  Kernel build(const Region& shaped, const Target& target, const Tactic& tactic) const override {
    const Attention& attention = *shaped.as<Attention>();
    const Shaping shaping(shaped, tactic.settings);
    const Region region = with_three_axes(shaped, 2, 1);
    Source source(region, target);
    source.define_operand(attention.operand);
    source.define("kWarps", shaping.warps);
    source.define("kRowTiles", shaping.row_tiles);
    source.define("kKeys", shaping.keys);
    source.define("kDepth", shaping.depth);
    source.define("kValues", shaping.values);
    source.define("kCausal", attention.causal ? 1 : 0);
    source.define("kZeroesMaskedRows", attention.zeroes_masked_rows ? 1 : 0);
    source.define("kSharedBytes", shaping.shared_bytes);
    source.define_size("query_count", region.domain[1]);
    source.define_size("key_count", key_count(shaped));
    source.define_size("causal_offset", attention.causal.value_or(0));
    source.add(write_score(region));
    source.add(write_epilogue(region, DType::kF32));
    source.include("attention/attention.cuh");
    return source.finish({.threads = 32 * shaping.warps,
                          .blocks = shaping.blocks(shaped),
                          .shared_bytes = static_cast<int>(shaping.shared_bytes),
                          .counted = {region.domain[1], key_count(shaped)}});
  }
};

}  // namespace

const Family& families::mma_attention() {
  static const MmaAttention family;
  return family;
}

}  // namespace fusible
