#pragma once

#include <span>
#include <string_view>

#include "kernels/target.h"

namespace fusible {

std::span<const Target> all_targets();
/// Refuses an unknown name.
const Target& find_target(std::string_view name);

/// What a driver says of a card.
struct Card {
  std::string name;
  int sm = 0;
  int multiprocessors = 0;
  int shared_bytes = 0;
};

/// The most similar target, with the card's own limits. Refuses a card that is too old.
Target own_target(const Card& card);
/// Whether the card has the instructions that the target's kernels use.
bool can_run(const Card& card, const Target& target);
/// The target, cut down to what the card has.
Target fit_to(const Card& card, Target target);

}  // namespace fusible
