#include "passes/window_reads.h"

#include <algorithm>
#include <set>

namespace fusible {
namespace {

// With fewer, most of what a product loads would be the zeros that fill up a tap.
constexpr int64_t kLeastChannelBytes = 32;

View as_rows(const View& windows) {
  const std::span<const Axis> axes = windows.axes;
  return {{{}, merge_axes(axes.first(axes.size() - 2)), merge_axes(axes.last(2))}, windows.offset};
}

// Nothing unless the image is dense, but for a gap after each place's channels.
std::optional<int64_t> find_pitch(const View& image) {
  const Axis places = merge_axes(std::span(image.axes).first(image.rank() - 1));
  const Dim pitch = places.empty() ? size_of(image.axes.back()) : places.back().stride;
  const bool is_dense = pitch.is_constant() && image.axes == View::dense(image.shape(), pitch).axes;
  return is_dense && pitch.value() > 0 ? std::optional(pitch.value()) : std::nullopt;
}

// The limits of cuTensorMapEncodeIm2col. The axes share 16 bits for each corner.
bool suits_copy_engine(const WindowedImage& image) {
  constexpr int64_t kLongestStride = 8;
  const std::size_t axes = image.before.size();
  if (axes > 3) return false;
  const int64_t limit = int64_t{1} << (16 / axes - 1);
  for (std::size_t i = 0; i < axes; ++i) {
    const int64_t reach = image.windows.reach(i);
    if (image.windows.strides[i] > kLongestStride || std::max({image.before[i], image.after[i], reach}) >= limit)
      return false;
    // It cannot describe an image without places, so the pads alone must not hold a window.
    if (!(image.shape[i + 1] - 1).never_negative() && image.before[i] + image.after[i] >= reach) return false;
  }
  return true;
}

}  // namespace

bool has_windows_as_rows(const Access& operand, const Access& windows) {
  return operand.buffer == windows.buffer && operand.view == as_rows(windows.view);
}

bool read_windows_in_place(Region& product, const ops::Windows& windows, const Access& image, const ops::Pad& pad) {
  const Dims shape = image.view.shape();
  const auto pitch = find_pitch(image.view);
  const auto pads_only_places = [](const Dims& amounts) {
    return is_static(amounts) && amounts.front() == 0 && amounts.back() == 0;
  };
  if (!pitch || !pads_only_places(pad.before) || !pads_only_places(pad.after) || !shape.back().is_constant() ||
      shape.back().value() * static_cast<int64_t>(size_of(image.dtype)) < kLeastChannelBytes) {
    return false;
  }
  const auto of_places = [&](const Dims& amounts) {
    return evaluate(std::span(amounts).subspan(1, shape.size() - 2), {});
  };
  WindowedImage windowed{windows, shape, *pitch, of_places(pad.before), of_places(pad.after)};
  if (!has_aligned_places(windowed, image, image.dtype) || !suits_copy_engine(windowed)) return false;

  View padded = image.view;
  for (int axis = 1; axis + 1 < padded.rank(); ++axis)
    padded = padded.slice(axis, 0, pad.before[axis] + shape[axis] + pad.after[axis]).value();
  const double bound = product.operands[0].bound;
  product.operands[0] = image.through(as_rows(windows.over(padded).value()));
  product.operands[0].bound = bound;
  product.image = std::move(windowed);
  return true;
}

bool has_aligned_places(const WindowedImage& image, const Access& operand, DType dtype) {
  const auto is_aligned = [&](const Dim& count) { return count.known_divisor() * size_of(dtype) % 16 == 0; };
  return is_aligned(image.pitch) && is_aligned(image.shape.back()) && is_aligned(operand.view.offset);
}

void drop_unread_pads(FusedModel& model) {
  std::set<int> read;
  for (const Region& region : model.regions) {
    for (const Access* access : region.reads()) read.insert(access->buffer);
  }
  const auto is_unread = [&](const Access& store) {
    return !read.contains(store.buffer) && model.buffers[store.buffer].role != Buffer::Role::kOutput;
  };
  std::erase_if(model.regions, [&](const Region& region) {
    return region.as<anchor::Pad>() != nullptr && std::ranges::all_of(region.stores, is_unread);
  });
}

}  // namespace fusible
