// Ops that read an image between its elements.
#include <algorithm>
#include <cmath>

#include "onnx/call.h"
#include "ops/resize.h"

namespace fusible::onnx {
namespace {

// Exporters leave out an input by giving an empty tensor.
bool is_given(const Call& call, std::size_t i) {
  return call.optional_input(i) && product(call.builder.shape(call.input(i))) != 0;
}

std::vector<ResizedAxis> by_scales(const Dims& shape, const Shape& axes, std::span<const double> scales) {
  require(scales.size() == axes.size(), "has {} scales for {} axes", scales.size(), axes.size());
  std::vector<ResizedAxis> resized;
  for (std::size_t i = 0; i < axes.size(); ++i)
    resized.push_back({axes[i], scaled_size(shape[axes[i]], scales[i]), scales[i]});
  return resized;
}

std::vector<ResizedAxis> by_sizes(const Call& call, const Dims& shape, const Shape& axes) {
  const Dims sizes = call.size_input(3, "sizes");
  require(sizes.size() == axes.size(), "has {} sizes for {} axes", sizes.size(), axes.size());
  std::vector<ResizedAxis> resized;
  for (std::size_t i = 0; i < axes.size(); ++i) resized.push_back({axes[i], sizes[i]});
  const std::string_view policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch") return resized;

  std::vector<double> scales;
  for (const ResizedAxis& axis : resized) {
    require(is_static(Dims{axis.size, shape[axis.axis]}), "keep_aspect_ratio_policy needs static sizes");
    scales.push_back(static_cast<double>(axis.size.value()) / static_cast<double>(shape[axis.axis].value()));
  }
  const double scale = policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
  for (ResizedAxis& axis : resized)
    axis = {axis.axis, std::llround(scale * static_cast<double>(shape[axis.axis].value())), scale};
  return resized;
}

// Upsample, and Resize as it was at opset 10.
Values upsample(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const auto listed = call.list<double>("scales");
  const auto scales = listed.empty() ? call.real_input(1, "scales") : std::vector(listed.begin(), listed.end());
  const Resampling resampling{.filter = call.choose<Resampling::Filter>("mode", {"nearest", "linear"}),
                              .grid = Resampling::Grid::kAsymmetric};
  Value y = x;
  for (const ResizedAxis& axis : by_scales(b.shape(x), first_integers(b.rank(x)), scales)) {
    Resampling own = resampling;
    own.rounding = axis.scale < 1 ? Resampling::Rounding::kCeil : Resampling::Rounding::kFloor;
    y = add_resize(b, y, {&axis, 1}, own);
  }
  return {y};
}

Values resize(const Call& call) {
  constexpr int64_t kHasGrids = 11;
  if (call.model.opset < kHasGrids) return upsample(call);
  Builder& b = call.builder;
  const Value x = call.input(0);
  const Resampling resampling{.filter = call.choose<Resampling::Filter>("mode", {"nearest", "linear", "cubic"}),
                              .grid = call.choose<Resampling::Grid>(
                                  "coordinate_transformation_mode",
                                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                   "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"}),
                              .rounding = call.choose<Resampling::Rounding>(
                                  "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
                              .cubic_coefficient = call.real("cubic_coeff_a", -0.75),
                              .antialiases = call.flag("antialias"),
                              .excludes_outside = call.flag("exclude_outside"),
                              .fill = call.real("extrapolation_value", 0)};
  const Shape axes = call.axes("axes", b.rank(x));
  require(is_given(call, 2) != is_given(call, 3), "needs either scales or sizes");
  std::vector<ResizedAxis> resized =
      is_given(call, 2) ? by_scales(b.shape(x), axes, call.real_input(2, "scales")) : by_sizes(call, b.shape(x), axes);
  if (resampling.grid == Resampling::Grid::kCrop) {
    const std::vector<double> region = call.real_input(1, "roi");
    require(region.size() == 2 * axes.size(), "roi must have {} values, not {}", 2 * axes.size(), region.size());
    for (std::size_t i = 0; i < axes.size(); ++i) {
      resized[i].start = region[i];
      resized[i].end = region[i + axes.size()];
    }
  }
  return {add_resize(b, x, resized, resampling)};
}

}  // namespace

OpTable resampling_ops() { return {{"Resize", resize}, {"Upsample", upsample}}; }

}  // namespace fusible::onnx
