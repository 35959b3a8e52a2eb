#pragma once

#include <string>

#include "fusible/report.h"

namespace fusible::report {

/// All that the name of one of TensorRT's layers says: its kind, the model's nodes in it, and what was fused.
StepReport decode_tensorrt_name(const std::string& name);

/// Whether the layer is a whole part of the model, which the profile does not divide into kernels.
inline bool is_undivided(std::string_view name) { return name.starts_with("{ForeignNode"); }

}  // namespace fusible::report
