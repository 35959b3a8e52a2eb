#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kernels/families.h"
#include "kernels/product/parts.h"
#include "kernels/work.h"

namespace fusible {
namespace {

using anchor::Chain;

constexpr int kChunk = 128;
constexpr int64_t kBlockDepth = 64;

Dim inner_width(const Region& region) { return size_of(region.operands[Chain::kInnerWeights].view.axes[1]); }

MainLoop loop_for(const Region& region, const Tactic& tactic) {
  return {.uses_wgmma = true,
          .operand = region.as<Chain>()->operand,
          .tile_m = 128,
          .tile_n = static_cast<int>(round_up(region.domain[2].value(), 64)),
          .group = Strips(region).group(true),
          .held_blocks = static_cast<int>(ceil_div(depth_of(region).value(), kBlockDepth)),
          .chains = true,
          .shared = tactic["pair"] != 0 ? MainLoop::Shared::kB : MainLoop::Shared::kNone};
}

Dim tile_count(const Region& region, const MainLoop& loop) {
  return loop.b_sharers() * ceil_div(region.domain[1], loop.b_sharers() * loop.tile_m);
}

std::string write_between(const Region& region) {
  const Chain& chain = *region.as<Chain>();
  std::string loads;
  for (std::size_t i = Chain::kFirstLoad; i < region.operands.size(); ++i) {
    loads += fmt::format(
        "  Input<{0}>::Stored load{0}[2];\n  load_stored<Input<{0}>>(a, Input<{0}>::offset(a, 0, row, 0), column, "
        "load{0});\n",
        i);
  }
  const auto input = [](int i) {
    return i == 0 ? "pair[i]" : fmt::format("value_of<Input<{0}>>(load{0}[i])", Chain::kFirstLoad + i - 1);
  };
  return fmt::format(R"(__forceinline__ void between(const Arguments& a, int row, Column column, float* pair) {{
{}#pragma unroll
  for (int i = 0; i < 2; ++i) {{
{}    pair[i] *= float({:a});
  }}
}})",
                     loads, Source::print(chain.between, input, [](int) { return "pair[i]"; }), chain.scale);
}

class WgmmaChain final : public Family {
 public:
  std::string_view name() const override { return "wgmma_chain"; }
  bool serves(const Region& region) const override { return region.as<Chain>() != nullptr; }

  std::optional<std::string> refusal(const Region& region, const Target& target) const override {
    const auto is_narrow = [](const Dim& size) {
      return size.is_constant() && size != 0 && size.value() <= kWidestTile;
    };
    const Dim inner = inner_width(region);
    if (!is_narrow(depth_of(region)) || !is_narrow(region.domain[2]))
      return "its rows must fit the registers: at most 256 columns";
    if (!inner.is_constant() || inner == 0 || inner.value() % kChunk != 0)
      return "the inner width must be a multiple of 128";
    if (region.as<Chain>()->between.reduces_rows()) return "it never has a whole inner row";
    if (std::ranges::any_of(std::span(region.operands).first(Chain::kFirstLoad), may_repeat_rows))
      return "the copy engine cannot repeat a row";
    const auto is_whole = [&](const Access& store) { return store.view.shape() == region.domain; };
    if (!std::ranges::all_of(region.stores, is_whole) || Strips(region).refusal() ||
        !Strips(region).suit(loop_for(region, {"", {{"pair", 1}}})))
      return "its tile does not suit the epilogue";
    if (!is_half(region.operands[0].dtype)) return "it takes 16-bit operands";
    return wgmma_refusal(target, region.as<Chain>()->operand);
  }

  std::vector<Tactic::Settings> candidates(const Problem& /*problem*/) const override {
    return {{{"pair", 1}}, {{"pair", 0}}};
  }

  double predict_us(const Problem& problem, const Tactic& tactic) const override {
    const Region& region = problem.region;
    const Target& target = problem.target;
    const MainLoop loop = loop_for(region, tactic);
    const double inner = problem.at(inner_width(region));
    const double multiply =
        2.0 * loop.tile_m * inner * (1.0 * loop.held_blocks * kBlockDepth + loop.tile_n) / target.tensor_flops;
    const double activate = inner * (count_instructions(region.as<Chain>()->between) + 2);
    const double finish = 1000 + loop.tile_n * count_instructions(region.program) / 2;
    const double rounds = std::ceil(problem.at(tile_count(region, loop)) / target.multiprocessors);
    const double tile = std::max(multiply, multiply / 2 + activate) + finish;
    return 2 + std::max(rounds * tile / target.clocks_per_us, count_work(problem).memory_us);
  }

  Kernel build(const Region& region, const Target& target, const Tactic& tactic) const override {
    const MainLoop loop = loop_for(region, tactic);
    Source source(region, target);
    source.define_operand(loop.operand);
    loop.define(source, target);
    if (loop.tile_n != kChunk) source.add(write_wgmma(kChunk, loop.operand, FirstOperand::kShared));
    source.add(write_wgmma(loop.tile_n, loop.operand, FirstOperand::kRegisters));
    source.define("kChunks", inner_width(region).value() / kChunk);
    source.add(write_between(region));
    Strips(region).define(source, loop);
    source.include("product/chain.cuh");
    return source.finish(
        {.threads = loop.threads(),
         .blocks = min(tile_count(region, loop), target.multiprocessors / 2 * 2),
         .shared_bytes = loop.shared_bytes(target),
         .cluster = loop.cluster(),
         .maps = {map_operand(region, 0, loop.tile_m), map_operand(region, 1, loop.b_box(), loop.group),
                  map_operand(region, Chain::kInnerWeights, kChunk / loop.b_sharers())},
         .counted = {region.domain[1]}});
  }
};

}  // namespace

const Family& families::wgmma_chain() {
  static const WgmmaChain family;
  return family;
}

}  // namespace fusible
