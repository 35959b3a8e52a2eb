#include "ops/sampling.h"

#include "ops/formulas.h"
#include "ops/indexing.h"

namespace fusible {
namespace {

using Filter = Resampling::Filter;

Expr move_inside(Expr tap, Expr size, Outside outside) {
  const Expr last = size - 1;
  if (outside == Outside::kMirrorAtMiddles) return last - abs(abs(tap) % (last * 2) - last);
  if (outside != Outside::kMirrorAtEdges) return clamp(tap, 0, last);
  const Expr place = formulas::floored_remainder(tap, size * 2);
  return min(place, last + size - place);
}

}  // namespace

// Each axis of places gets a leading axis of taps, which are summed at the end.
Value add_samples(Builder& b, Value image, Value which, std::span<const Value> places, Filter filter, Outside outside) {
  const int64_t axes = std::ssize(places);
  const int64_t taps = filter == Filter::kNearest ? 1 : filter == Filter::kLinear ? 2 : 4;
  Dims shape = b.shape(which);
  for (const Value place : places) shape = broadcast_shapes(shape, b.shape(place));
  shape.insert(shape.begin(), axes, taps);
  std::vector indices{which};
  std::vector<Value> factors;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Value size = b.size(b.shape(image)[axis + 1]);
    const Value tap = b.map({places[axis], b.positions_along(shape, axis)}, [&](auto in) {
      return (taps == 1 ? round(in[0]) : floor(in[0])).cast(DType::kI64) + in[1] - (taps == 4 ? 1 : 0);
    });
    indices.push_back(b.map({tap, size}, [&](auto in) { return move_inside(in[0], in[1], outside); }));
    const Value weight = b.map({tap, size, places[axis]}, [&](auto in) {
      const Expr distance = abs(in[2].widen() - in[0].cast(in[2].widen().dtype()));
      const Expr share = taps == 1 ? distance.constant(1.0) : taps == 2 ? 1 - distance : cubic_weight(distance, -0.75);
      return outside == Outside::kZeros ? select((in[0] >= 0) & (in[0] < in[1]), share, 0) : share;
    });
    factors.push_back(b.unsqueeze(weight, b.rank(weight)));
  }
  factors.insert(factors.begin(), add_gather_points(b, image, indices));
  return b.reduce(factors, first_integers(axes), false, [&](auto in) {
    Expr term = in[0].cast(in[1].dtype());
    for (const Expr& weight : in.subspan(1)) term = select(equal(weight, 0), 0, term * weight);
    return row_sum(term).cast(in[0].dtype());
  });
}

}  // namespace fusible
