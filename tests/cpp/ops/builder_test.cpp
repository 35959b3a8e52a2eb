#include "ops/builder.h"

#include <limits>

#include "ops/ops.h"
#include "property.h"
#include "refusal.h"

namespace fusible {
namespace {

using enum DType;

const Dim kBatch = Dim::symbol(0);
const Dim kSteps = Dim::symbol(1);
constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

class BuilderTest : public testing::Test {
 protected:
  BuilderTest() { graph_.symbols = {"batch", "steps"}; }

  Value input(const Dims& shape) {
    graph_.inputs.push_back({"x", b_.add(ops::Input{{kF32, shape}})});
    return graph_.inputs.back().value;
  }

  Value indices(const Dims& values) { return b_.sizes(values, {kI64, {std::ssize(values)}}); }
  std::string_view op_of(Value value) const { return graph_.producer(value).op.name(); }

  Graph graph_;
  Builder b_{graph_};
};

TEST_F(BuilderTest, FoldsArithmeticOnSizes) {
  const Value shape = indices({kBatch, kSteps, 8});
  const Value last_two = b_.map({b_.slice(shape, 0, 1, 2)}, [](auto in) { return in[0] * 3 / 2; });
  EXPECT_EQ(b_.known_integers(b_.concat({b_.gather(shape, indices({0}), 0), last_two}, 0)),
            (Dims{kBatch, floor_div(kSteps * 3, 2), 12}));
}

TEST_F(BuilderTest, FoldsSizesThatPassThroughFloats) {
  const Value half = b_.map({b_.cast(indices({kSteps}), kF32)}, [](auto in) { return ceil(in[0] * 0.5); });
  EXPECT_EQ(b_.known_integers(b_.cast(half, kI64)), Dims{ceil_div(kSteps, 2)});
  const Value root = b_.map({half}, [](auto in) { return sqrt(in[0]); });
  EXPECT_FALSE(b_.known_integers(b_.cast(root, kI64)));
}

TEST(Builder, FoldedSizesEqualTheProgramOnThem) {
  expect_always([] {
    const auto opcode =
        *rc::gen::element(Opcode::kAdd, Opcode::kSubtract, Opcode::kMultiply, Opcode::kDivide, Opcode::kRemainder,
                          Opcode::kMin, Opcode::kMax, Opcode::kEqual, Opcode::kLess, Opcode::kLessOrEqual);
    const Sizes sizes{draw(0, 9), draw(0, 9)};
    const Dims operands{kBatch - draw(0, 9), kSteps * draw(0, 1) + draw(0, 3)};
    const auto fold = [&](const Dims& values) {
      Graph graph;
      Builder b(graph);
      const Value result = b.map({b.sizes({values[0]}, {kI64}), b.sizes({values[1]}, {kI64})},
                                 [&](auto in) { return Expr::apply(opcode, {in[0], in[1]}); });
      return b.known_integers(result);
    };
    const auto symbolic = fold(operands);
    RC_PRE(symbolic.has_value());
    RC_ASSERT(evaluate(*symbolic, sizes) == evaluate(fold(to_dims(evaluate(operands, sizes))).value(), {}));
  });
}

TEST_F(BuilderTest, LeavesWeightsAndLargeTensorsAsRecipes) {
  const auto twice = [](auto in) { return in[0] + in[0]; };
  EXPECT_EQ(op_of(b_.map({b_.scalar(1.0, kF32)}, twice)), "map");
  EXPECT_EQ(op_of(b_.map({b_.add(ops::Iota{100'000})}, twice)), "map");
  EXPECT_EQ(op_of(b_.splat(1.0, kI64, {2, 2})), "expand");
  EXPECT_EQ(op_of(b_.map({b_.add(ops::Iota{4})}, twice)), "constant");
}

TEST_F(BuilderTest, GathersEvenIndicesAsASlice) {
  const Value x = input({kSteps, 8});
  EXPECT_EQ(graph_.producer(b_.gather(x, indices({-1}), 0)).op.as<ops::Slice>()->start, kSteps - 1);
  EXPECT_EQ(graph_.producer(b_.gather(x, indices({6, 4, 2}), 1)).op.as<ops::Slice>()->step, -2);
  EXPECT_EQ(op_of(b_.gather(x, indices({0, 1, 3}), 1)), "gather");
  EXPECT_EQ(op_of(b_.gather(x, indices({-1, 0, 1}), 1)), "gather");
  EXPECT_REFUSAL(b_.gather(x, indices({8}), 1), "past the end");
}

TEST_F(BuilderTest, SlicesToTheEndWithPlainSizes) {
  const Value x = input({kSteps});
  EXPECT_EQ(b_.slice_between(x, 0, 0, kEnd, 1), x);
  EXPECT_EQ(b_.shape(b_.slice_between(x, 0, -1, -kEnd, -1)), Dims{kSteps});
  EXPECT_EQ(b_.shape(b_.slice_between(x, 0, -3, kEnd, 1)), Dims{min(kSteps, 3)});
}

TEST_F(BuilderTest, ChecksAtRunTimeWhatItCannotProve) {
  b_.set_source("/Squeeze");
  EXPECT_EQ(b_.shape(b_.squeeze(input({kBatch, kSteps}), 1)), Dims{kBatch});
  EXPECT_EQ(solve_sizes(graph_, std::vector<Shape>{{4, 1}}), (Sizes{4, 1}));
  EXPECT_REFUSAL(solve_sizes(graph_, std::vector<Shape>{{4, 2}}),
                 "at node '/Squeeze', the size of the squeezed axis 1 is 2, but must be 1");
  EXPECT_REFUSAL(solve_sizes(graph_, std::vector<Shape>{{4}}), "the model takes [batch, steps]");
}

}  // namespace
}  // namespace fusible
