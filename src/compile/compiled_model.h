#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "base/cache.h"
#include "compile/devices.h"
#include "compile/lower.h"
#include "compile/shape_ranges.h"
#include "compile/variant.h"

namespace fusible {

/// A model on a device: its weights, and the kernels for each class of sizes met so far. Threads share it.
class CompiledModel {
 public:
  /// Does all the slow work for the sizes of `range`.
  CompiledModel(Graph graph, Precision precision, SizeRange range, const Placing& placing, Cache::Entries cached);

  const Graph& graph() const { return graph_; }
  const SizeRange& range() const { return range_; }
  const LoweredModel& lowered() const { return lowered_; }
  Backend& backend() const { return *backend_; }
  const Cache& cache() const { return *cache_; }
  /// For each buffer, its address if it is a constant.
  const std::vector<void*>& constants() const { return addresses_; }

  /// Compiles nothing within the declared range. Outside it, the first sizes of each class are tuned for; where
  /// `may_tune` is false, as while a stream is being captured, they take the best variant there is.
  const LoadedSteps& variant_for(const Sizes& sizes, bool may_tune = true);

 private:
  const LoadedSteps* find_variant(const Sizes& sizes, bool may_tune);
  const LoadedSteps& add_variant(const Sizes& sizes, bool may_tune);

  Graph graph_;
  SizeRange range_;
  std::string card_kind_;
  LoweredModel lowered_;
  std::shared_ptr<Cache> cache_;
  std::shared_ptr<Backend> backend_;
  std::vector<std::shared_ptr<void>> constants_;
  std::vector<void*> addresses_;

  // Tuning takes seconds, and must not hold up the calls that have their kernels.
  std::mutex tuning_mutex_, variants_mutex_;
  std::deque<Variant> variants_;  // Contexts refer to these, so they never move.
};

}  // namespace fusible
