#include "ir/view.h"

#include <algorithm>

#include "ops/ops.h"
#include "ops/reference.h"
#include "property.h"

namespace fusible {
namespace {

const Dim kBatch = Dim::symbol(0);
const Dim kSteps = Dim::symbol(1);

// Where each element lies, in row-major order.
std::vector<int64_t> addresses(const View& view, const Sizes& sizes) {
  std::vector<int64_t> all{view.offset.evaluate(sizes)};
  for (const Axis& axis : view.axes) {
    for (const auto& [size, stride] : axis) {
      for (const int64_t start : std::exchange(all, {})) {
        for (int64_t i = 0; i < size.evaluate(sizes); ++i) all.push_back(start + i * stride.evaluate(sizes));
      }
    }
  }
  return all;
}

// A view, and what the ops' reference makes of a tensor that holds its own addresses.
struct Tracked {
  Sizes sizes;
  View view;
  Tensor elements;

  void apply(Op op, const std::optional<View>& result) {
    if (!result) return;
    Operands operands{{{DType::kI64, view.shape()}}};
    Node node{std::move(op)};
    node.types = node.op.infer(operands);
    view = *result;
    elements = evaluate_node(node, {&elements, 1}, sizes)[0];
  }

  void apply_drawn_op() {
    Dims shape = view.shape();
    const int64_t axis = draw(0, view.rank() - 1);
    const int64_t other = draw(0, view.rank() - 1);
    const int64_t kind = draw(0, 4);
    if (kind == 0) {
      Shape perm = first_integers(view.rank());
      std::swap(perm[axis], perm[other]);
      apply(ops::Transpose{perm}, view.transpose(perm));
    } else if (kind == 1) {
      const Dim factor = draw(0, 1) == 0 ? shape[axis] : Dim(draw(2, 3));
      const auto rest = divide_exactly(shape[axis], factor);
      if (!rest) return;
      shape[axis] = *rest;
      shape[other] = shape[other] * factor;
      apply(ops::Reshape{shape}, view.reshape(shape));
    } else if (kind == 2 && shape[axis].evaluate(sizes) > 0) {
      apply(ops::Slice{axis, shape[axis] - 1, shape[axis], -1}, view.slice(axis, shape[axis] - 1, shape[axis], -1));
    } else if (kind == 3) {
      const int64_t start = draw(0, shape[axis].evaluate(sizes) - 1);
      const int64_t size = draw(1, shape[axis].evaluate(sizes) - start);
      apply(ops::Slice{axis, start, size}, view.slice(axis, start, size));
    } else if (shape[axis].evaluate(sizes) == 1) {
      shape[axis] = 2;
      apply(ops::Expand{shape}, view.expand(shape));
    }
  }
};

TEST(View, PutsElementsWhereTheOpsDo) {
  expect_always([] {
    const Sizes sizes{draw(1, 3), draw(1, 4)};
    const Dims shape{kBatch, draw(1, 6), kSteps, 6};
    Tracked tracked{sizes, View::dense(shape), Tensor::allocate(DType::kI64, evaluate(shape, sizes))};
    std::ranges::copy(first_integers(tracked.elements.count()), tracked.elements.as<int64_t>());
    for (int64_t ops = draw(1, 8); ops > 0; --ops) tracked.apply_drawn_op();
    const int64_t* expected = tracked.elements.as<int64_t>();
    RC_ASSERT(evaluate(tracked.view.shape(), sizes) == tracked.elements.shape);
    RC_ASSERT(addresses(tracked.view, sizes) == std::vector(expected, expected + tracked.elements.count()));
  });
}

TEST(View, MergesTransposedAxesAsFactors) {
  const View turned = View::dense({kBatch, kSteps, 4}).transpose(Shape{1, 0, 2});
  const View rows = turned.reshape({kBatch * kSteps, 4}).value();
  EXPECT_EQ(rows.to_string(), "[s1:4 s0:4*s1, 4:1]");
  EXPECT_EQ(rows.reshape({kSteps, kBatch, 4}), turned);
}

TEST(View, FailsWhereOnlyACopyWillDo) {
  const View flat = View::dense({2, 3}).transpose(Shape{1, 0}).reshape({6}).value();
  EXPECT_FALSE(flat.reshape({2, 3}));
  EXPECT_FALSE(flat.slice(0, 1, 3));
  EXPECT_TRUE(flat.slice(0, 2, 4));
}

TEST(View, PadsRowsToAPitch) { EXPECT_EQ(View::dense({2, 3, 5}, 8).to_string(), "[2:24, 3:8, 5:1]"); }

}  // namespace
}  // namespace fusible
