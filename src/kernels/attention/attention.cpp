#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kernels/common/epilogue.h"
#include "kernels/common/source.h"
#include "kernels/common/wgmma.h"
#include "kernels/families.h"
#include "kernels/work.h"

namespace fusible {
namespace {

using anchor::Attention;

Dim key_count(const Region& region) { return size_of(region.operands[1].view.axes[2]); }

// What attention.cuh makes of a tactic.
struct Shaping {
  Shaping(const Region& region, bool uses_wgmma, const Tactic::Settings& settings)
      : warps(settings.at("warps")),
        row_tiles(settings.at("rows") / 16),
        keys(settings.at("keys")),
        depth(size_of(region.operands[0].view.axes[3]).value()),
        values(region.domain[3].value()) {
    const auto element_bytes = static_cast<int64_t>(size_of(region.operands[0].dtype));
    const int64_t depth_pitch =
        uses_wgmma ? round_up(depth * element_bytes, 128) : round_up(depth * element_bytes, 64) | 64;
    const int64_t value_pitch =
        uses_wgmma ? round_up(values * element_bytes, 128) : round_up(values, 16) * element_bytes + 16;
    shared_bytes = queries() * depth_pitch + int64_t{2} * keys * (depth_pitch + value_pitch);
    const int64_t score_loads = std::ssize(region.operands) - Attention::kFirstScoreLoad;
    const int64_t fixed = 48 + (element_bytes == 4 ? 32 : 0) + std::max<int64_t>(depth - 64, 0) / 8;
    registers =
        round_up(fixed + row_tiles * ((keys + round_up(values, 16)) / 2 + 16 + score_loads * (4 + keys / 4)), 8);
  }

  int64_t blocks_at_once(const Target& target) const {
    constexpr int64_t kReservedBytes = 1024;
    const int64_t by_registers = 512 / registers * 4 / warps;
    return std::clamp<int64_t>(
        std::min(by_registers, (target.shared_bytes + kReservedBytes) / (shared_bytes + kReservedBytes)), 1, 16);
  }
  int queries() const { return 16 * row_tiles * warps; }
  Dim blocks(const Region& region) const {
    return region.domain[0] * region.domain[1] * ceil_div(region.domain[2], queries());
  }

  int warps, row_tiles, keys;
  int64_t depth, values, shared_bytes = 0, registers = 0;
};

// The factor of a program that only multiplies by a positive one. The softmax can fold that into its own.
std::optional<double> find_scale(const Program& score) {
  const std::vector<Instruction>& code = score.instructions();
  const Instruction& last = code[score.outputs()[0]];
  if (last.opcode != Opcode::kMultiply) return std::nullopt;
  for (const int side : {0, 1}) {
    const Instruction& sum = code[last.operands[side]];
    const Instruction& factor = code[last.operands[1 - side]];
    const double value = to_double(factor.literal);
    const bool scales = sum.opcode == Opcode::kInput && sum.input_index() == 0 && factor.opcode == Opcode::kConstant;
    if (scales && value > 1e-30 && value <= 1) return value;
  }
  return std::nullopt;
}

std::string write_score(const Region& region) {
  const Program& score = region.as<Attention>()->score;
  const std::optional<double> scale = find_scale(score);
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
  return fmt::format(R"(constexpr float kScoreScale = {:a};
struct Score {{
{}  Score() = default;
  __forceinline__ Score(const Arguments& a, Index head, Index query) {{
{}  }}
  __forceinline__ float operator()(const Arguments& a, int key, float sum) const {{
{}    return sum;
  }}
}};)",
                     scale.value_or(1), offsets, locate,
                     scale ? "" : Source::print(score, input, [](int) { return "sum"; }));
}

class GeneratedAttention final : public Family {
 public:
  explicit GeneratedAttention(bool uses_wgmma) : uses_wgmma_(uses_wgmma) {}

  std::string_view name() const override { return uses_wgmma_ ? "wgmma_attention" : "mma_attention"; }
  std::optional<std::string> refusal(const Region& region, const Target& target) const override {
    return uses_wgmma_ ? wgmma_refusal(target, region.as<Attention>()->operand) : std::nullopt;
  }
  bool serves(const Region& region) const override { return region.as<Attention>() != nullptr; }

  std::vector<Tactic::Settings> candidates(const Problem& problem) const override {
    const Region& region = problem.region;
    std::vector<Tactic::Settings> all;
    for (const auto& [warps, rows] : {std::pair{4, 32}, {16, 16}, {12, 16}, {8, 16}, {4, 16}, {2, 16}, {1, 16}}) {
      for (const int keys : {128, 64, 32, 16}) {
        if (uses_wgmma_ ? rows != 16 || warps < 4 : warps > 8) continue;
        const Tactic::Settings settings{{"warps", warps}, {"rows", rows}, {"keys", keys}};
        const Shaping shaping(region, uses_wgmma_, settings);
        const bool wastes = (warps > 1 && problem.count(region.domain[2]) <= shaping.queries() / 2) ||
                            problem.count(key_count(region)) <= keys / 2;
        const bool is_last_resort = warps == 1 && keys == 16;
        if (is_last_resort || (!wastes && shaping.registers <= std::min(240, 2048 / warps) &&
                               shaping.shared_bytes <= problem.target.shared_bytes))
          all.push_back(settings);
      }
    }
    return all;
  }

  double predict_us(const Problem& problem, const Tactic& tactic) const override {
    constexpr double kTileLatencyClocks = 700;
    const Target& target = problem.target;
    const Operand operand = problem.region.as<Attention>()->operand;
    const Shaping s(problem.region, uses_wgmma_, tactic.settings);
    const double blocks = std::max(std::ceil(problem.at(s.blocks(problem.region)) / target.multiprocessors), 1.0);
    const double together = std::min(static_cast<double>(s.blocks_at_once(target)), blocks);

    const auto width = static_cast<double>(s.depth + s.values);
    const double tile_bytes = s.keys * width * static_cast<double>(size_of(storage_of(operand)));
    const double rate = flops_per_clock(target, operand) *
                        (operand == Operand::kFp32 ? 0.16
                         : uses_wgmma_             ? 1.6
                                                   : 0.7) /
                        4;
    const double of_a_warp =
        s.row_tiles * (16.0 * s.keys * (2 * width / rate + 7.0 / 32) + static_cast<double>(s.values) / 2 + 80);
    const double shared = together * s.warps * tile_bytes / (uses_wgmma_ ? 512 : 128);
    const double busy = std::max({std::ceil(together * s.warps / 4) * of_a_warp, shared, together * tile_bytes / 30});
    // Blocks drift apart and hide each other's waits, and the warps of one block do not.
    const double tile = std::max(busy, of_a_warp + kTileLatencyClocks) + 0.3 * busy / together;
    const double tiles =
        std::ceil(problem.at(key_count(problem.region)) / s.keys) * (problem.region.as<Attention>()->causal ? 0.6 : 1);
    const double busy_us = blocks / together * (tiles + 1) * tile / target.clocks_per_us;
    return kMemoryLatencyUs + std::max(busy_us, count_work(problem).memory_us);
  }

  Kernel build(const Region& shaped, const Target& target, const Tactic& tactic) const override {
    const Attention& attention = *shaped.as<Attention>();
    const Shaping shaping(shaped, uses_wgmma_, tactic.settings);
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
    source.define("kBlocksAtOnce", shaping.blocks_at_once(target));
    source.include("attention/tile.cuh");
    if (uses_wgmma_) {
      source.include("common/wgmma.cuh");
      source.add(write_wgmma(shaping.keys, attention.operand, FirstOperand::kShared));
      source.add(write_wgmma(round_up(shaping.values, 16), attention.operand, FirstOperand::kRegistersWithTransposedB));
    }
    source.include(uses_wgmma_ ? "attention/wgmma_products.cuh" : "attention/mma_products.cuh");
    source.include("attention/softmax.cuh");
    source.include("attention/attention.cuh");
    return source.finish({.threads = 32 * shaping.warps,
                          .blocks = shaping.blocks(shaped),
                          .shared_bytes = static_cast<int>(shaping.shared_bytes),
                          .counted = {region.domain[1], key_count(shaped)}});
  }

 private:
  bool uses_wgmma_;
};

}  // namespace

const Family& families::wgmma_attention() {
  static const GeneratedAttention family(true);
  return family;
}

const Family& families::mma_attention() {
  static const GeneratedAttention family(false);
  return family;
}

}  // namespace fusible
