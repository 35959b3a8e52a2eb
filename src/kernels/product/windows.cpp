#include "kernels/product/windows.h"

#include <fmt/format.h>

namespace fusible {

void define_windows(Source& source, const WindowedImage& image) {
  const ops::Windows& windows = image.windows;
  const std::size_t axes = windows.sizes.size();
  source.define("kWindowAxes", static_cast<int64_t>(axes));
  source.define("kChannels", image.shape.back().value());
  source.define("kPlacePitch", image.pitch);
  source.add("template <int> struct WindowAxis;");
  for (std::size_t i = 0; i < axes; ++i) {
    const Dim& places = image.shape[i + 1];
    source.add(fmt::format(R"(template <> struct WindowAxis<{}> {{
  static constexpr int kSize = {}, kStride = {}, kDilation = {}, kBefore = {};
  __forceinline__ static Index places(const Arguments& a) {{ return {}; }}
  __forceinline__ static Index windows(const Arguments& a) {{ return {}; }}
}};)",
                           axes - 1 - i, windows.sizes[i], windows.strides[i], windows.dilations[i], image.before[i],
                           source.print(places),
                           source.print(windows.count(i, image.before[i] + places + image.after[i]))));
  }
  source.include("product/windows.cuh");
}

TensorMap map_windows(const Region& region, int box_rows) {
  const WindowedImage& image = region.image.value();
  TensorMap map{0, region.operands[0].dtype, image.shape.back()};
  Dim stride = image.pitch;
  for (auto size = image.shape.rbegin() + 1; size != image.shape.rend(); stride = stride * *size++)
    map.axes.push_back({*size, stride});
  map.windows.emplace().box = box_rows;
  for (std::size_t i = image.before.size(); i-- > 0;) {
    map.windows->first_corner.push_back(static_cast<int>(-image.before[i]));
    map.windows->last_corner.push_back(static_cast<int>(image.after[i] + 1 - image.windows.reach(i)));
    map.windows->steps.push_back(static_cast<int>(image.windows.strides[i]));
  }
  return map;
}

}  // namespace fusible
