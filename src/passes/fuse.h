#pragma once

#include "ir/graph.h"
#include "passes/region.h"

namespace fusible {

struct FuseOptions {
  bool keeps_roundings = false;
  /// Whether products may get a `Region::image`.
  bool reads_images = false;
};

/// Turns a canonical graph into regions: maps join the anchor before them, and layout ops become views.
/// A layout that no view can express costs a copy, whose notes say why.
FusedModel fuse(const Graph& graph, FuseOptions options = {});

}  // namespace fusible
