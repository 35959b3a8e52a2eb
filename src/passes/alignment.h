// Lines up a region that reads a product's result with the product's own rows and columns.
#pragma once

#include <optional>
#include <vector>

#include "ir/view.h"

namespace fusible {

/// The columns [first, end) of a product.
struct ColumnRange {
  int64_t first = 0, end = 0;

  int64_t size() const { return end - first; }
  bool contains(const ColumnRange& other) const { return first <= other.first && other.end <= end; }
  bool operator==(const ColumnRange&) const = default;
};

/// An order of a reader's domain in which it visits a stored result [batch, rows, columns] as it was stored.
class Alignment {
 public:
  /// Nothing unless `read` has each element of some adjacent columns of `stored` once.
  static std::optional<Alignment> find(const View& stored, const View& read);

  /// Those that are read, counted from the first of `stored`.
  const ColumnRange& columns() const { return columns_; }
  /// Any view over the reader's domain, as one over [batch, rows, those columns].
  std::optional<View> apply(const View& view) const;

 private:
  ColumnRange columns_;
  // The reader's domain is reshaped to `factors_`, transposed by `order_`, and reshaped to `shape_`.
  Dims factors_, shape_;
  std::vector<int64_t> order_;
};

/// Columns of `stored` outside which `read` touches none of it.
ColumnRange bound_columns(const View& stored, const View& read);

/// The view in which adjacent runs of `distance` columns have changed places.
std::optional<View> swap_runs(const View& view, int64_t distance);

}  // namespace fusible
