// The elements of host tensors, and statistics of times.
#pragma once

#include <string>
#include <vector>

#include "fusible/engine.h"
#include "fusible/timing.h"

namespace fusible::cli {

/// Such as "input float32 32x60x293, lengths int32 32".
std::string describe(const NamedTensors& tensors);

std::vector<double> elements_of(const Tensor& tensor);

/// Of at least one sample.
class Distribution {
 public:
  explicit Distribution(std::vector<double> samples);

  double min() const { return sorted_.front(); }
  double max() const { return sorted_.back(); }
  double sum() const;
  double mean() const { return sum() / static_cast<double>(sorted_.size()); }
  double median() const;
  double standard_deviation() const;
  /// As trtexec defines it, for a percentage in [0, 100].
  double percentile(double percentage) const;

 private:
  std::vector<double> sorted_;
};

/// Takes a member of RunTimes.
template <class Member>
Distribution distribution_of(std::span<const RunTimes> runs, Member member) {
  std::vector<double> samples;
  for (const RunTimes& run : runs) samples.push_back(std::invoke(member, run));
  return Distribution(std::move(samples));
}

}  // namespace fusible::cli
