#pragma once

#include <span>

#include "cpu/launch.h"
#include "cpu/recurrence/problem.h"

namespace fusible::cpu::recurrence {

/// Neighbouring sequences in one direction. Groups never wait for each other.
struct Group {
  int64_t direction, first_row;
  /// One for each sequence; never empty.
  std::span<const int64_t> lengths;
};

/// Takes the group through all its steps, with weights for each product, whose columns are [H, gates].
/// Up to `threads` threads share each step, by units.
void run_group(const Problem& problem, std::span<const Weights> weights, const Memory& memory, const Group& group,
               int threads);

}  // namespace fusible::cpu::recurrence
