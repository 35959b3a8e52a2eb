#pragma once

#include <string>

#include "fusible/report.h"

namespace fusible::report {

/// All that the name of one of TensorRT's layers says: its kind, the model's nodes in it, and what was fused.
StepReport decode_tensorrt_name(const std::string& name);

}  // namespace fusible::report
