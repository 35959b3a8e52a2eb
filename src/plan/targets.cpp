#include "plan/targets.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "base/error.h"

namespace fusible {

std::span<const Target> all_targets() {
  // The H100's rates are measured. The others follow from data sheets, and only rank tactics for the tuner.
  static const std::vector<Target> targets = {
      // name, sm, multiprocessors, shared bytes, clocks/us, tensor and float flops, memory bytes/us, L2 bytes
      {"h100", 90, 132, 232448, 1755, 3100, 220, 3.0e6, 50e6},
      {"h200", 90, 132, 232448, 1755, 3100, 220, 4.3e6, 50e6},
      {"a100", 80, 108, 166912, 1410, 1800, 115, 1.7e6, 40e6},
      {"rtx4090", 89, 128, 101376, 2520, 490, 180, 0.92e6, 72e6},
      {"l4", 89, 58, 101376, 1500, 800, 180, 0.25e6, 48e6},
      {"b200", 100, 148, 232448, 1850, 5500, 220, 7.0e6, 126e6},
      {"rtx5090", 120, 170, 101376, 2400, 490, 180, 1.6e6, 96e6},
      {"thor", 110, 20, 232448, 1500, 5500, 220, 0.24e6, 32e6},
      {"cpu", 0, 4, 0, 3000, 32, 32, 0.02e6, 8e6},
  };
  return targets;
}

const Target& find_target(std::string_view name) {
  const auto found = std::ranges::find(all_targets(), name, &Target::name);
  if (found != all_targets().end()) return *found;
  fail("there is no target '{}'; the targets are {}", name,
       fmt::join(all_targets() | std::views::transform(&Target::name), ", "));
}

Target own_target(const Card& card) {
  require(card.sm >= 80, "the {} has compute capability {}.{}, and fusible needs 8.0 or later", card.name, card.sm / 10,
          card.sm % 10);
  std::string card_name = card.name;
  std::ranges::transform(card_name, card_name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  Target target = std::ranges::min(all_targets(), {}, [&](const Target& other) {
    return std::tuple(std::abs(other.sm - card.sm), card_name.find(other.name) == std::string::npos,
                      std::abs(other.multiprocessors - card.multiprocessors));
  });
  target.sm = card.sm;
  target.multiprocessors = card.multiprocessors;
  target.shared_bytes = card.shared_bytes;
  return target;
}

bool can_run(const Card& card, const Target& target) {
  const Target own = own_target(card);
  return own.largest_cluster() >= target.largest_cluster() && (own.has_wgmma() || !target.has_wgmma());
}

Target fit_to(const Card& card, Target target) {
  require(can_run(card, target), "the kernels of the target {} use instructions that the {} does not have", target.name,
          card.name);
  target.multiprocessors = std::min(target.multiprocessors, card.multiprocessors);
  target.shared_bytes = std::min(target.shared_bytes, card.shared_bytes);
  return target;
}

}  // namespace fusible
