#pragma once

#include "fusible/engine.h"
#include "passes/region.h"

namespace fusible {

/// Chooses what the operands of each product run in on a GPU, and puts them into the form that its kernels read: rows
/// of the operand type that are contiguous and start on 16 bytes.
///
/// A float32 operand becomes fp16 under a power-of-two scale. With a proved bound, the step that computes it stores it
/// that way. Otherwise a step of its own takes the scale from each row; for weights that step runs once, at load.
void prepare_operands(FusedModel& model, Precision precision);

/// Multiplies a product's sums by `factor` and by its last `scales` loads before its program sees them.
void unscale_sums(Region& region, double factor, int scales);

}  // namespace fusible
