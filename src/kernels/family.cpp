#include "kernels/family.h"

#include <algorithm>

namespace fusible {

std::span<const Family* const> all_families() { return {}; }

const Family& family_of(const Tactic& tactic) {
  const auto found = std::ranges::find(all_families(), tactic.family, &Family::name);
  ensure(found != all_families().end(), "a tactic names no family");
  return **found;
}

}  // namespace fusible
