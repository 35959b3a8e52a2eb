// A region's program as device code, for any kernel to run on the elements that it has.
#pragma once

#include <span>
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
///                        have one value for a whole row, and `finish` only the others. `fetch_below` takes what all
///                        rows share from another row's, so that it is converted once too
///   kPhases              how many passes over a row its reductions take. In each, `Epilogue::accumulate<Phase>` adds
///                        to the totals, and `for_each_total<Phase>(visit, rows...)` calls visit(join, totals...) for
///                        each
/// A product's row program must first `prepare` the sums, which replaces them by all that the passes need of them.
/// If it has partners, `expose` then replaces them by the value that columns trade, and `finish` takes both.
std::string write_epilogue(const Region& region, DType anchor_type);
/// The same for some of the stores. `program` has an output for each of those.
std::string write_epilogue(const Region& region, DType anchor_type, const Program& program,
                           std::span<const int> stores);

/// The numbers of the region's loads that this part of its program reads.
std::vector<int> loads_of(const Region& region, const Program& program);
/// Whether the store has one value for each row of a row program.
bool is_per_row(const Region& region, const Access& store);
/// Whether the program has one partner, which no reduction needs, and after which nothing else needs the anchor.
bool can_exchange_partners(const Program& program);

}  // namespace fusible
