// A quantizer after a norm, or after any other program, runs in that program's kernel.
#pragma once

#include "passes/region.h"

namespace fusible {

/// For GPUs. The fuser has already joined those that are the only reader of their input, and reduce nothing.
void join_quantizers(FusedModel& model);

}  // namespace fusible
