// Neighbouring regions as one. Whether that is faster is for the tuner to say.
#pragma once

#include <optional>
#include <span>

#include "passes/alignment.h"
#include "passes/region.h"

namespace fusible {

/// The columns of a product that one of its loads or stores covers. Their number must be static.
ColumnRange columns_of(const Access& access);

/// The product with `follower` in its epilogue, if that is a program over some columns of the product's results, in
/// any order of their elements. It may reduce rows of adjacent columns, and read each column's partner. All the
/// product's stores stay.
std::optional<Region> join_follower(const Region& product, const Region& follower);

/// Whether both give the same elements in the same order, whatever their shapes.
bool is_same(const View& a, const View& b);

/// Removes the store, and what the program computes for it alone.
void drop_store(Region& region, std::size_t store);

/// Narrows the store to the columns that these reads touch. Where there are none, it goes.
void trim_store(Region& product, std::size_t store, std::span<const View> reads);

/// A Chain, if the one result of `first` is the rows that `second` multiplies. Nothing else may read that result.
std::optional<Region> join_products(const Region& first, const Region& second);

}  // namespace fusible
