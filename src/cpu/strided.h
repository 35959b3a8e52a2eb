// Views at known sizes, and the moves between them and dense tiles.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "passes/region.h"

namespace fusible::cpu {

/// The elements that a program works on at a time: enough to hide its interpretation, and few enough for the
/// first-level cache.
constexpr int64_t kTile = 512;
constexpr std::size_t kTileBytes = kTile * sizeof(double);

/// Where the elements of one axis lie, or those of several in row-major order.
class Line {
 public:
  struct Run {
    int64_t size, stride;
    bool operator==(const Run&) const = default;
  };

  Line() = default;
  /// Outermost first.
  explicit Line(std::span<const Run> factors);
  Line(std::span<const Axis> axes, const Sizes& sizes);
  Line(const Axis& axis, const Sizes& sizes) : Line({&axis, 1}, sizes) {}

  int64_t size() const { return size_; }
  /// Never empty.
  const std::vector<Run>& factors() const { return factors_; }
  int64_t inner_stride() const { return factors_.back().stride; }

  int64_t offset_of(int64_t index) const {
    int64_t offset = 0;
    for (std::size_t i = factors_.size() - 1; i > 0; --i) {
      offset += index % factors_[i].size * factors_[i].stride;
      index /= factors_[i].size;
    }
    return offset + index * factors_[0].stride;
  }

  /// Splits `count` elements from `first` on into runs that are `inner_stride()` apart, and calls
  /// `visit(elements before the run, its offset, its size)`.
  template <class Visit>
  void for_each_run(int64_t first, int64_t count, Visit&& visit) const {
    if (factors_.size() == 1 && count > 0) return visit(int64_t{0}, first * inner_stride(), count);
    const int64_t inner = factors_.back().size;
    for (int64_t done = 0; done < count;) {
      const Run outer = factors_[factors_.size() - 2];
      int64_t skipped = (first + done) % inner;
      int64_t offset = offset_of(first + done - skipped);
      // Along the next factor, short runs cost no division.
      for (int64_t i = (first + done) / inner % outer.size; i < outer.size && done < count; ++i) {
        const int64_t size = std::min(inner - skipped, count - done);
        visit(done, offset + skipped * inner_stride(), size);
        done += size;
        offset += outer.stride;
        skipped = 0;
      }
    }
  }

  bool operator==(const Line&) const = default;

 private:
  std::vector<Run> factors_{{1, 0}};
  int64_t size_ = 1;
};

/// A typed address.
struct Pointer {
  void* address = nullptr;
  DType dtype = DType::kF32;

  Pointer operator+(int64_t elements) const {
    return {static_cast<std::byte*>(address) + elements * static_cast<int64_t>(size_of(dtype)), dtype};
  }
};

/// Between dense arrays.
void convert(Pointer from, Pointer to, int64_t count);
/// Copies `count` elements of the line, from `first` on, into the dense array `to`, and converts them to its type.
void read(Pointer from, const Line& line, int64_t first, int64_t count, Pointer to);
/// The inverse of `read`. Elements that are already in their place cost nothing.
void write(Pointer to, const Line& line, int64_t first, int64_t count, Pointer from);
/// The address of those elements if they are dense and of this type, else null.
void* find_dense(Pointer start, const Line& line, int64_t first, int64_t count, DType dtype);
/// As `read`, but returns the elements where they are if they are already dense and of the right type.
void* read_or_borrow(Pointer from, const Line& line, int64_t first, int64_t count, Pointer to);
/// to[i] = from[offsets[i]], for at most a tile.
void read_at(Pointer from, std::span<const int64_t> offsets, Pointer to);

}  // namespace fusible::cpu
