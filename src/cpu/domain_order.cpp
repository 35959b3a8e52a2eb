#include "cpu/domain_order.h"

#include <algorithm>
#include <limits>

namespace fusible::cpu {
namespace {

// Only the order of strides matters. A dynamic one spans an axis of a dynamic size, and is taken to be long.
int64_t guess_stride(const Axis& axis) {
  const bool is_known = !axis.empty() && axis.back().stride.is_constant();
  return is_known ? axis.back().stride.value() : std::numeric_limits<int64_t>::max();
}

int64_t count_contiguous(const Region& region) {
  return std::ranges::count_if(region.accesses(), [](const Access* access) {
    const Axis all = merge_axes(access->view.axes);
    return all.empty() || all.back().stride == 1 || all.back().stride == 0;
  });
}

// A pad knows its axes by the number of elements after each.
void move_pads(anchor::Pad& pad, const Dims& from, const Dims& to, const Shape& order) {
  for (anchor::Pad::Axis& padded : pad.axes) {
    const auto place = std::ranges::find_if(order, [&](int64_t axis) {
      return from[axis] == padded.extent && product(std::span(from).subspan(axis + 1)) == padded.inner;
    });
    ensure(place != order.end(), "a pad has no axis of its domain");
    padded.inner = product(std::span(to).subspan(place - order.begin() + 1));
  }
}

}  // namespace

Region in_memory_order(Region region) {
  if (region.domain.size() < 2 || region.stores.empty() || product(region.domain) == 0) return region;
  Shape order = first_integers(std::ssize(region.domain));
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t axis) { return guess_stride(region.stores[0].view.axes[axis]); });
  if (std::ranges::is_sorted(order)) return region;
  Region turned = region;
  for (auto* accesses : {&turned.operands, &turned.loads, &turned.stores}) {
    for (Access& access : *accesses) access.view = access.view.transpose(order);
  }
  std::ranges::transform(order, turned.domain.begin(), [&](int64_t axis) { return region.domain[axis]; });
  if (auto* pad = std::get_if<anchor::Pad>(&turned.anchor)) move_pads(*pad, region.domain, turned.domain, order);
  return count_contiguous(turned) > count_contiguous(region) ? turned : region;
}

}  // namespace fusible::cpu
