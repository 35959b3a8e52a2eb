// Says what a step does, in the user's terms.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/origins.h"
#include "passes/region.h"

namespace fusible {

/// The layers that nodes of these names belong to: "/block/fc" for "/block/fc/MatMul", "/block/fc/Add" and
/// "/block/Relu".
std::string name_layers(std::span<const std::string> sources, const Origins& origins);

/// What the region's programs do, such as "add" and "row norm", each once.
std::vector<std::string> name_fused(const Region& region);

}  // namespace fusible
