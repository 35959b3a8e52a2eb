// Lets a GPU's product read a convolution's windows where the image lies, so that no step pads or repeats it.
#pragma once

#include "passes/region.h"

namespace fusible {

/// Whether `operand` has the windows as the rows of one matrix, in their own order.
bool has_windows_as_rows(const Access& operand, const Access& windows);

/// For a product whose rows are the windows of `image` under a pad of zeros. Returns whether the image suits.
bool read_windows_in_place(Region& product, const ops::Windows& windows, const Access& image, const ops::Pad& pad);

/// Whether each place of the image starts on 16 bytes, if it is stored in this type.
bool has_aligned_places(const WindowedImage& image, const Access& operand, DType dtype);

void drop_unread_pads(FusedModel& model);

}  // namespace fusible
