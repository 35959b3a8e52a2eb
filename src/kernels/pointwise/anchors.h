// The anchors that a thread can compute alone: none, integers, gathers and pads.
#pragma once

#include "kernels/common/source.h"

namespace fusible {

bool has_plain_anchor(const Region& region);

/// For a region with three axes. Defines its epilogue, and `read_anchor(a, row, first_column, values)`.
void define_plain_anchor(Source& source, const Region& region);

}  // namespace fusible
