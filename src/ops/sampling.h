// Reading an image at places that are data.
#pragma once

#include "ops/resize.h"

namespace fusible {

/// What lies beyond an image. It is mirrored either at the middles of its last elements or at their outer edges.
enum class Outside : std::uint8_t { kZeros, kEdge, kMirrorAtMiddles, kMirrorAtEdges };

/// `image` is [images, places..., channels]. `which` has int64 numbers of images, and `places` a float tensor for each
/// axis of places, in elements. They all broadcast to one shape, and the result has that and then the channels.
Value add_samples(Builder& b, Value image, Value which, std::span<const Value> places, Resampling::Filter filter,
                  Outside outside);

}  // namespace fusible
