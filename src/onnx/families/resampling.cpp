// Ops that read an image between its elements.
#include <algorithm>
#include <cmath>

#include "onnx/call.h"
#include "ops/sampling.h"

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

Value channels_last(Builder& b, Value x) { return b.move_axis(x, 1, b.rank(x) - 1); }

// The last axis of a grid lists the image's axes in reverse, each from -1 to 1.
Values grid_sample(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const Value grid = call.input(1);
  const int last = b.rank(x) - 1;
  require(last >= 2 && b.rank(grid) == b.rank(x), "needs an input and a grid of one rank, at least 3");
  const bool aligns = call.flag("align_corners");
  Values places;
  for (const Value part : b.split(grid, last, Dims(last - 1, 1))) {
    const Value size = b.size(b.shape(x)[last - places.size()]);
    places.insert(places.begin(), b.map({b.squeeze(part, last), size}, [&](auto in) {
      const Expr shifted = in[0].widen() + 1;
      const Expr length = in[1].cast(shifted.dtype());
      return (aligns ? shifted * (length - 1) : shifted * length - 1) / 2;
    }));
  }
  using enum Resampling::Filter;
  const std::string_view mode = call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  auto outside = call.choose<Outside>("padding_mode", {"zeros", "border", "reflection"});
  if (outside == Outside::kMirrorAtMiddles && !aligns) outside = Outside::kMirrorAtEdges;
  const Value samples = add_samples(b, channels_last(b, x), b.positions_along(b.shape(places[0]), 0), places,
                                    mode == "nearest"         ? kNearest
                                    : mode.ends_with("cubic") ? kCubic
                                                              : kLinear,
                                    outside);
  return {b.move_axis(samples, last, 1)};
}

Values affine_grid(const Call& call) {
  Builder& b = call.builder;
  Dims shape = call.size_input(1, "size");
  require(shape.size() >= 3, "the size must have at least 3 elements");
  const int64_t axes = std::ssize(shape) - 2;
  shape.erase(shape.begin() + 1);
  shape.emplace_back(1);
  Dims column(shape.size(), 1);
  column.front() = shape[0];
  column.back() = axes;
  const Values columns = b.split(b.conform(call.input(0), {shape[0], axes, axes + 1}, "theta"), 2, Dims(axes + 1, 1));
  Value grid = b.reshape(columns.back(), column);
  for (int64_t i = 0; i < axes; ++i) {
    grid = b.map({grid, b.reshape(columns[i], column), b.positions_along(shape, axes - i), b.size(shape[axes - i])},
                 [&](auto in) {
                   const Expr span = call.flag("align_corners") ? max(in[3] - 1, 1) : in[3];
                   return in[0] + in[1] * ((in[2] * 2 + 1 - in[3]).cast(in[0].dtype()) / span.cast(in[0].dtype()));
                 });
  }
  return {grid};
}

// The mean of a grid of samples in each bin. Regions with a finer grid than others set its size for all.
Values roi_align(const Call& call) {
  constexpr int64_t kHasHalfPixel = 16;
  Builder& b = call.builder;
  const Value x = call.input(0);
  require(b.rank(x) == 4 && b.rank(call.input(1)) == 2, "needs an input of 4 axes and regions of 2");
  call.choice("mode", {"avg"});
  const bool is_centred =
      call.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel" &&
      call.model.opset >= kHasHalfPixel;
  const double scale = call.real("spatial_scale", 1);
  const int64_t ratio = call.integer("sampling_ratio", 0);
  const Dims column{b.shape(call.input(1))[0], 1, 1, 1, 1};
  const Values corners = b.split(b.cast(call.input(1), DType::kF32), 1, Dims(4, 1));
  // [regions, bins, bins, samples, samples]
  Dims shape{column[0], call.integer("output_height", 1), call.integer("output_width", 1), ratio, ratio};
  Values places;
  Values terms;
  for (int axis = 0; axis < 2; ++axis) {
    const Value start = b.reshape(corners[1 - axis], column);
    const Value bin = b.map({start, b.reshape(corners[3 - axis], column)}, [&](auto in) {
      const Expr size = (in[1] - in[0]) * scale;
      return (is_centred ? size : max(size, 1)) / static_cast<double>(shape[axis + 1].value());
    });
    const Value count = ratio > 0 ? b.scalar(ratio, DType::kF32) : b.map({bin}, [](auto in) { return ceil(in[0]); });
    if (ratio <= 0) {
      const Value most =
          b.reduce({count}, first_integers(5), false, [](auto in) { return max(row_max(in[0]), 0).cast(DType::kI64); });
      shape[axis + 3] = b.measure(most, /*is_signed=*/false)[0];
    }
    const Value sample = b.cast(b.positions_along(shape, axis + 3), DType::kF32);
    places.push_back(
        b.map({start, bin, b.cast(b.positions_along(shape, axis + 1), DType::kF32), sample, count}, [&](auto in) {
          return in[0] * scale - (is_centred ? 0.5 : 0) + in[1] * (in[2] + (in[3] + 0.5) / max(in[4], 1));
        }));
    const Value share =
        b.map({places.back(), b.cast(b.size(b.shape(x)[axis + 2]), DType::kF32), sample, count},
              [](auto in) { return select((in[0] >= -1) & (in[0] <= in[1]) & (in[2] < in[3]), 1 / in[3], 0); });
    terms.push_back(b.unsqueeze(share, 5));
  }
  terms.push_back(add_samples(b, channels_last(b, x), b.reshape(call.input(2), column), places,
                              Resampling::Filter::kLinear, Outside::kEdge));
  const Value means = b.reduce(terms, {3, 4}, false, [](auto in) {
    return row_sum(in[0] * in[1] * in[2].cast(DType::kF32)).cast(in[2].dtype());
  });
  return {b.move_axis(means, 3, 1)};
}

// Samples each window's taps where the offsets put them. What is left is a convolution with one tap.
Values deformable_convolution(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const Dims filters = b.shape(call.input(1));
  const Dims offsets = b.shape(call.input(2));
  const int64_t axes = b.rank(x) - 2;
  require(axes > 0 && std::ssize(filters) == axes + 2 && offsets.size() == filters.size(),
          "needs three inputs of one rank, at least 3");
  const Dim groups = call.integer("offset_group", 1);
  const Dim taps = product(std::span(filters).subspan(2));
  const Dim members = floor_div(b.shape(x)[1], groups);
  const auto with_tail = [](Dims head, const Dims& shape) {
    head.insert(head.end(), shape.begin() + 2, shape.end());
    return head;
  };
  const Dims shape = with_tail({offsets[0] * groups, taps}, offsets);
  const Values shifts = b.split(b.reshape(call.input(2), with_tail({shape[0], taps, axes}, offsets)), 2, Dims(axes, 1));
  Values places;
  for (int64_t i = 0; i < axes; ++i) {
    const auto setting = [&](std::string_view name, int64_t absent) {
      return b.size(i < std::ssize(call.list<int64_t>(name)) ? call.list<int64_t>(name)[i] : absent);
    };
    const Value tap =
        b.map({b.positions_along(shape, 1), b.size(product(std::span(filters).subspan(i + 3))), b.size(filters[i + 2])},
              [](auto in) { return in[0] / in[1] % in[2]; });
    places.push_back(b.map(
        {b.squeeze(shifts[i], 2), b.positions_along(shape, i + 2), setting("strides", 1), tap, setting("dilations", 1),
         setting("pads", 0)},
        [](auto in) { return in[0].widen() + (in[1] * in[2] + in[3] * in[4] - in[5]).cast(in[0].widen().dtype()); }));
  }
  const Value image = channels_last(b, b.reshape(x, with_tail({shape[0], members}, b.shape(x))));
  Value samples =
      add_samples(b, image, b.positions_along(shape, 0), places, Resampling::Filter::kLinear, Outside::kZeros);
  if (const auto mask = call.optional_input(4)) {
    samples = b.map({samples, b.unsqueeze(b.reshape(*mask, shape), axes + 2)}, [](auto in) { return in[0] * in[1]; });
  }
  samples = b.reshape(b.move_axis(samples, axes + 2, 1), with_tail({offsets[0], groups * members * taps}, offsets));
  const Value weights = b.reshape(call.input(1), with_tail({filters[0], filters[1] * taps}, Dims(axes + 2, 1)));
  return call.apply("Conv", {samples, weights, call.optional_input(3)}, {{"group", Shape{call.integer("group", 1)}}});
}

}  // namespace

OpTable resampling_ops() {
  return {{"AffineGrid", affine_grid}, {"DeformConv", deformable_convolution},
          {"GridSample", grid_sample}, {"Resize", resize},
          {"RoiAlign", roi_align},     {"Upsample", upsample}};
}

}  // namespace fusible::onnx
