#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/kernel.h"
#include "kernels/tactic.h"
#include "kernels/target.h"
#include "passes/region.h"

namespace fusible {

/// A region at the sizes that a kernel is chosen for.
struct Problem {
  const Region& region;
  const Target& target;
  const Sizes& sizes;

  int64_t count(const Dim& size) const { return size.evaluate(sizes); }
  double at(const Dim& size) const { return static_cast<double>(size.evaluate(sizes)); }
};

/// One way to run a kind of region on a GPU. It reads descriptions only, so it needs no GPU.
class Family {
 public:
  virtual ~Family() = default;

  virtual std::string_view name() const = 0;
  virtual bool serves(const Region& region) const = 0;
  virtual bool is_library() const { return false; }
  /// Why it cannot run a region that it serves, in words for the user.
  virtual std::optional<std::string> refusal(const Region& /*region*/, const Target& /*target*/) const { return {}; }
  /// Settings that are worth a look at these sizes. Each is correct at any sizes.
  virtual std::vector<Tactic::Settings> candidates(const Problem& /*problem*/) const { return {{}}; }
  /// Without the cost of a launch.
  virtual double predict_us(const Problem& problem, const Tactic& tactic) const = 0;
  virtual Kernel build(const Region& region, const Target& target, const Tactic& tactic) const = 0;
};

std::span<const Family* const> all_families();
const Family& family_of(const Tactic& tactic);

}  // namespace fusible
