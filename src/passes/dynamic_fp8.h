// The precision "fp8".
#pragma once

#include "passes/region.h"

namespace fusible {

/// Gives large linear layers E4M3 operands, with a scale for each row of either that its largest magnitude sets.
void quantize_large_products(FusedModel& model);

}  // namespace fusible
