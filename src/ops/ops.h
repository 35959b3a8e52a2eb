// The whole op set.
#pragma once

#include "ir/text.h"
#include "ops/attention.h"
#include "ops/control.h"
#include "ops/layout.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/ordered.h"
#include "ops/recurrence.h"
#include "ops/sources.h"
#include "ops/windows.h"

namespace fusible {

/// The inverse of `print_graph`.
Graph parse_graph(const GraphText& text);

}  // namespace fusible
