// The host's side of strip.cuh: what a product's epilogue asks of its tiles.
#pragma once

#include "kernels/product/main_loop.h"

namespace fusible {

/// The most blocks that share a row: a cluster of the portable size.
constexpr int kMostRowBlocks = 8;

class Strips {
 public:
  explicit Strips(const Region& region);

  /// Why no tile at all would do.
  std::optional<std::string> refusal() const;
  /// Two where each column's partner is in the product's other half.
  int parts() const { return parts_; }
  /// Of one part.
  const Dim& columns() const { return columns_; }
  /// How many tiles this wide share each row of a row program.
  int row_blocks(int tile_n) const;
  /// The group that gives a lane 16 bytes of the widest result, or the largest that the sizes allow.
  int group(bool uses_wgmma) const;
  /// Whether each warp of this loop has all that its columns depend on, but for the totals of other row blocks.
  bool suit(const MainLoop& loop) const;
  /// Roughly, for one sum.
  double count_instructions() const;

  /// A Strip in each of the namespaces range0, range1, ..., and `with_strip(column, visit)`, which calls `visit` with
  /// a null pointer to the column's. The loop must have been defined.
  void define(Source& source, const MainLoop& loop) const;

 private:
  // Columns that have the same stores.
  struct Range {
    int64_t end = 0;
    std::vector<int> stores{};
    Program program{};
  };

  bool has_whole_rows() const { return region_.domain[2] == region_.row_length; }

  const Region& region_;
  std::vector<Range> ranges_;
  Dim columns_;
  int parts_ = 1;
  // Between partners, and a divisor of all ranges' ends. Each is 0 where there is no such thing.
  int64_t distance_ = 0, range_unit_ = 0;
};

/// Roughly, for one element.
double count_instructions(const Program& program);

}  // namespace fusible
