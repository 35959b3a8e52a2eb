// The host's side of windows.cuh.
#pragma once

#include "kernels/common/source.h"

namespace fusible {

/// The windows of a region with an image, as WindowRows. A main loop must have been defined.
void define_windows(Source& source, const WindowedImage& image);
TensorMap map_windows(const Region& region, int box_rows);

}  // namespace fusible
