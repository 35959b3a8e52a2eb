#include "compile/variant.h"

#include <algorithm>
#include <cmath>

#include "plan/select.h"

namespace fusible {
namespace {

// What a prediction must promise to overrule the nearest measurement.
constexpr double kLeastGain = 1.05;

double distance(const Sizes& a, const Sizes& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += std::abs(std::log1p(a[i]) - std::log1p(b[i]));
  return sum;
}

}  // namespace

// Distance alone misleads: one long sequence lies near many long ones, whose kernels may take it five times as long.
const Variant& choose_variant(std::span<const Variant* const> variants, const Target& target, const Sizes& sizes) {
  const Variant* nearest =
      std::ranges::min(variants, {}, [&](const Variant* variant) { return distance(variant->sizes, sizes); });
  const auto share_of_nearest = [&](const Variant* variant, const Sizes& at) {
    const auto total_us = [&](const Variant* of) {
      double us = 0;
      for (const Step& step : of->loaded.steps) us += predict_us(step, target, at);
      return us;
    };
    return total_us(variant) / total_us(nearest);
  };
  const Variant* best = nearest;
  double least_share = 1 / kLeastGain;
  for (const Variant* other : variants) {
    if (other == nearest) continue;
    // A gain that is predicted even where the nearest was tuned is the cost model's error.
    const double share = share_of_nearest(other, sizes) / std::min(share_of_nearest(other, nearest->sizes), 1.0);
    if (share < least_share) {
      least_share = share;
      best = other;
    }
  }
  return *best;
}

}  // namespace fusible
