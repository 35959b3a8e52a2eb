// Runs the alternatives of one region against each other.
#pragma once

#include <span>
#include <vector>

#include "plan/growing_block.h"
#include "plan/schedule.h"

namespace fusible {

class Trial {
 public:
  /// `constants` holds the real weights. The region's other buffers get memory of their own, and random content.
  Trial(Backend& backend, std::span<const Buffer> buffers, std::span<void* const> constants, const Region& region,
        Sizes sizes);

  /// The microseconds of each, taken in turns. It is infinite for one that this device cannot launch; if it can
  /// launch none, the last one's error is thrown.
  std::vector<double> time(std::span<const LoadedSteps> alternatives, double predicted_us);
  /// Whether the two give the same results, but for rounding.
  bool agree(const LoadedSteps& first, const LoadedSteps& second);

 private:
  void fill(const Access& access);
  void run(Schedule& schedule);
  std::vector<double> sample_results(const LoadedSteps& steps);

  Backend& backend_;
  std::span<const Buffer> buffers_;
  const Region& region_;
  Sizes sizes_;
  std::vector<void*> addresses_;
  std::vector<std::shared_ptr<void>> memory_;
  std::shared_ptr<void> stream_ = backend_.make_stream();
  Signals signals_ = backend_.make_signals();
  GrowingBlock arena_;
};

}  // namespace fusible
