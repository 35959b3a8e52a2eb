#include "kernels/family.h"

#include <algorithm>
#include <array>

#include "kernels/families.h"

namespace fusible {

std::span<const Family* const> all_families() {
  using namespace families;  // NOLINT(google-build-using-namespace)
  static const std::array all{&pointwise(),           &row_program(),
                              &wgmma_attention(),     &mma_attention(),
                              &pack_rows(),           &wgmma_product(),
                              &mma_product(),         &wgmma_chain(),
                              &library_product(),     &library_fp4_product(),
                              &packed_product(),      &pack_codes(),
                              &cluster_recurrence(),  &grid_recurrence(),
                              &streamed_recurrence(), &families::accumulate(),
                              &families::sort(),      &scatter()};
  return all;
}

const Family& family_of(const Tactic& tactic) {
  const auto found = std::ranges::find(all_families(), tactic.family, &Family::name);
  ensure(found != all_families().end(), "a tactic names no family");
  return **found;
}

}  // namespace fusible
