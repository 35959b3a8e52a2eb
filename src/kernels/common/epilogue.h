// A region's program as device code, for any kernel to run on the elements that it has.
#pragma once

#include <string>

#include "passes/region.h"

namespace fusible {

/// The region with the domain [batch, rows, columns]: its first `batch_rank` axes, the next `row_rank`, and the rest.
/// Operands of the domain's rank are merged in the same way.
Region with_three_axes(Region region, int batch_rank, int row_rank);

/// For a region with three axes. It defines:
///   AnchorValue          the type of the anchor's elements
///   Row                  where a row starts in each load and store, and the totals of a row program
///   for_each_load        visits each load's type and its place in a Row
///   Epilogue<Count>      `fetch` loads Count adjacent columns, and `finish` computes and stores them. They are apart
///                        so that a kernel can have many loads in flight. `finish<true>` does only the stores that
///                        have one value for a whole row, and `finish` only the others
///   kPhases              how many passes over a row its reductions take. In each, `Epilogue::accumulate<Phase>` adds
///                        to the totals, and `for_each_total<Phase>` visits them with the function that joins two
/// A product's row program must first `prepare` the sums, which replaces them by all that the passes need of them.
std::string write_epilogue(const Region& region, DType anchor_type);

}  // namespace fusible
