// The right-hand operand of a product, in the form that `Kernels::multiply` reads.
#pragma once

#include <memory>
#include <mutex>

#include "cpu/strided.h"

namespace fusible::cpu {

/// A rough cost, for sharing out work. Reading the weights costs as much as multiplying three rows by them.
inline double product_cycles(int64_t rows, int64_t columns, int64_t depth) {
  constexpr double kMultiplyAddsPerCycle = 16;
  return static_cast<double>(std::max<int64_t>(rows, 3)) * static_cast<double>(columns) * static_cast<double>(depth) /
         kMultiplyAddsPerCycle;
}

/// Where a stack of matrices b[matrices, columns, depth] lies.
struct WeightsView {
  Line matrices, columns, depth;
  bool operator==(const WeightsView&) const = default;
};

/// Keeps the packed copy of a constant operand for all bindings of a step. Threads share it.
class WeightsStore {
 public:
  template <class Pack>
  std::shared_ptr<void> find_or_pack(const void* address, const WeightsView& view, Pack&& pack) {
    const std::scoped_lock lock(mutex_);
    if (!packed_ || address != address_ || view != view_) {
      packed_ = pack();
      address_ = address;
      view_ = view;
    }
    return packed_;
  }

 private:
  std::mutex mutex_;
  const void* address_ = nullptr;
  WeightsView view_;
  std::shared_ptr<void> packed_;
};

/// One binding's packed operand.
class Weights {
 public:
  /// `store` is null unless the operand is the same in every call.
  Weights(const WeightsView& view, WeightsStore* store);

  int64_t depth() const { return view_.depth.size(); }
  std::size_t scratch_bytes() const { return store_ == nullptr ? bytes() : 0; }

  /// Call it in each run, before `multiply`.
  void prepare(Pointer source, void* scratch);

  /// sums[rows, columns] = a[rows, depth] x the columns of one matrix from `first_column` on, which is a multiple of
  /// the kernels' panel width. `a` is dense.
  void multiply(const float* a, int64_t rows, int64_t matrix, int64_t first_column, int64_t columns, float* sums,
                int64_t sums_pitch) const;

 private:
  std::size_t bytes() const;
  void pack(Pointer source, float* to) const;
  void pack_panel(Pointer matrix, int64_t first_column, float* to) const;

  /// Without the matrices that repeat others.
  WeightsView view_;
  /// Which of those each matrix is.
  Line places_;
  int64_t panels_;
  WeightsStore* store_;
  std::shared_ptr<void> kept_;
  const float* packed_ = nullptr;
};

}  // namespace fusible::cpu
