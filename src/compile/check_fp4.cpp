#include "compile/check_fp4.h"

#include <set>

#include "compile/trial.h"
#include "passes/fp4_check.h"
#include "plan/signature.h"

namespace fusible {

std::optional<std::string> find_fp4_fault(const LoweredModel& model, Backend& backend, std::span<void* const> constants,
                                          const Sizes& sizes) {
  const auto load = [&](const std::vector<Region>& regions) {
    const std::vector<Step> steps = guess_steps(regions, model.target, sizes);
    return LoadedSteps{steps, backend.load(steps)};
  };
  std::set<std::string> seen;
  for (const std::vector<Decomposition>& ways : model.call_regions) {
    const Region& region = ways[0][0];
    if (region.as<anchor::Fp4Product>() == nullptr || !seen.insert(signature_of(region, sizes)).second) continue;
    FusedModel extended{model.buffers};
    Fp4Check check = make_fp4_check(region, extended);
    // A bias need not be a constant.
    if (region.as<anchor::Fp4Product>()->has_bias) check.ends.loads.push_back(region.operands[4]);
    std::vector<void*> addresses(constants.begin(), constants.end());
    addresses.resize(extended.buffers.size());
    const LoadedSteps plain = load(check.plain);
    try {
      if (!Trial(backend, extended.buffers, addresses, check.ends, sizes).agree(plain, load(check.native)))
        return "its results on random inputs differed from those of the 16-bit path";
    } catch (const Error& error) {
      return error.what();
    }
  }
  return std::nullopt;
}

}  // namespace fusible
