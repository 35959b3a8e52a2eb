#pragma once

#include <span>

#include "kernels/target.h"
#include "plan/schedule.h"

namespace fusible {

/// A model's steps, as they were tuned for some sizes. They are correct at any sizes.
struct Variant {
  Sizes sizes;
  LoadedSteps loaded;
};

/// The one that should be fastest at `sizes`. There must be at least one.
const Variant& choose_variant(std::span<const Variant* const> variants, const Target& target, const Sizes& sizes);

}  // namespace fusible
