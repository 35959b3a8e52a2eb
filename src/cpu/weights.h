// The right-hand operand of a product, in the form that `Kernels::multiply` reads.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "cpu/simd/kernels.h"
#include "cpu/strided.h"

namespace fusible::cpu {

/// A rough cost, for sharing out work. Reading the weights costs as much as multiplying three rows by them.
inline double product_cycles(int64_t rows, int64_t columns, int64_t depth) {
  constexpr double kMultiplyAddsPerCycle = 16;
  return static_cast<double>(std::max<int64_t>(rows, 3)) * static_cast<double>(columns) * static_cast<double>(depth) /
         kMultiplyAddsPerCycle;
}

/// For a matrix whose rows start at elements `first`, `first + row_pitch`, ... of a line.
inline Hint hint_at(Pointer start, const Line& line, int64_t first, int64_t row_pitch) {
  const auto bytes = static_cast<int64_t>(size_of(start.dtype));
  const int64_t offset = line.offset_of(first);
  return {reinterpret_cast<std::uintptr_t>(start.address) + offset * bytes,
          (line.offset_of(first + row_pitch) - offset) * bytes, line.inner_stride() * bytes};
}

/// Where a stack of matrices b[matrices, columns, depth] lies.
struct WeightsView {
  Line matrices, columns, depth;
  /// Each element of `columns` stands for one column at each of these offsets, as a unit does for its gates.
  std::vector<int64_t> interleaved{0};

  int64_t column_count() const { return columns.size() * std::ssize(interleaved); }
  int64_t offset_of_column(int64_t column) const {
    return columns.offset_of(column / std::ssize(interleaved)) + interleaved[column % std::ssize(interleaved)];
  }
  bool operator==(const WeightsView&) const = default;
};

/// Keeps the packed copy of a constant operand for all bindings of a step. Threads share it.
/// The view of a constant may depend on sizes, so it is checked.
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
  /// the kernels' panel width. They end at another such multiple, or with the matrix. `a` is dense.
  void multiply(const float* a, int64_t rows, int64_t matrix, int64_t first_column, int64_t columns, float* sums,
                int64_t sums_pitch, Hint upcoming) const;

 private:
  std::size_t bytes() const;
  void pack(Pointer source, float* to) const;
  void pack_panel(Pointer matrix, int64_t first_column, float* to) const;

  /// Without the matrices that repeat others.
  WeightsView view_;
  /// Which of those each matrix is.
  Line places_;
  int64_t panels_;
  /// In floats.
  int64_t matrix_size_;
  WeightsStore* store_;
  std::shared_ptr<void> kept_;
  const float* packed_ = nullptr;
};

}  // namespace fusible::cpu
