#include "passes/canonicalize.h"

#include <gmock/gmock.h>

#include "ir/text.h"
#include "passes/text_form.h"

namespace fusible {
namespace {

// Both bodies compute %y from %x. A second run must change nothing.
void expect_canonical(const std::string& before, const std::string& after) {
  const auto whole = [](const std::string& body) {
    return graph_of("%x = input() type=f32[s0, 3, 4] " + body + R"( inputs("x" %x) outputs("y" %y))");
  };
  RemovalLog log;
  const Graph once = canonicalize(whole(before), log);
  EXPECT_EQ(print_graph(once).text, print_graph(whole(after)).text);
  EXPECT_EQ(print_graph(canonicalize(once, log)).text, print_graph(once).text);
}

void expect_unchanged(const std::string& body) { expect_canonical(body, body); }

std::string splat(const std::string& tensor) {
  return R"(%c = constant() name="" value=)" + tensor +
         " %r = reshape(%c) shape=[1, 1, 1] %splat = expand(%r) shape=[s0, 3, 4] ";
}

TEST(Canonicalize, MergesTransposesThatDoNotCommute) {
  expect_canonical("%a = transpose(%x) perm=[1, 0, 2] %y = transpose(%a) perm=[0, 2, 1]",
                   "%y = transpose(%x) perm=[1, 2, 0]");
}

TEST(Canonicalize, DropsLayoutsThatUndoEachOther) {
  expect_canonical(R"(%a = transpose(%x) perm=[1, 2, 0] %b = reshape(%a) shape=[12*s0]
                      %c = reshape(%b) shape=[3, 4, s0] %d = transpose(%c) perm=[2, 0, 1]
                      %e = slice(%d) axis=0 start=0 size=s0 step=1 %y = map(%e) TANH)",
                   "%y = map(%x) TANH");
}

TEST(Canonicalize, KeepsAReversalThoughItKeepsTheShape) {
  expect_unchanged("%y = slice(%x) axis=1 start=2 size=3 step=-1");
}

TEST(Canonicalize, DropsAZeroBiasAndAUnitScale) {
  expect_canonical(splat("#0") + "%a = map(%splat, %x) ADD %y = map(%a) TANH", "%y = map(%x) TANH");
  expect_canonical(splat("#1") + "%a = map(%x, %splat) TIMES %y = map(%a) TANH", "%y = map(%x) TANH");
}

TEST(Canonicalize, PutsOtherSplatsIntoTheProgram) {
  // x * 0 is not 0 where x is infinite.
  expect_canonical(splat("#0") + "%y = map(%x, %splat) TIMES",
                   "%y = map(%x) program={v0 = input f32 0; v1 = constant f32 0; v2 = multiply v0 v1; yield v2}");
}

TEST(Canonicalize, KeepsZeroMinusX) {
  expect_unchanged("%y = map(%x) program={v0 = constant f32 0; v1 = input f32 0; v2 = subtract v0 v1; yield v2}");
}

TEST(Canonicalize, SharesEqualNodesAndDropsUnusedOnes) {
  expect_canonical("%a = map(%x) TANH %unused = map(%a) TANH %b = map(%x) TANH %y = map(%a, %b) ADD",
                   "%a = map(%x) TANH %y = map(%a, %a) ADD");
}

TEST(Canonicalize, TakesAPartOutOfAConcatenation) {
  const std::string joined = "%a = map(%x) TANH %c = concat(%x, %a) axis=1 ";
  expect_canonical(joined + "%y = slice(%c) axis=1 start=3 size=3 step=1", "%y = map(%x) TANH");
  expect_unchanged(joined + "%y = slice(%c) axis=1 start=2 size=3 step=1");
}

TEST(Canonicalize, DropsARoundTripThroughFloatsButNotThroughIntegers) {
  const auto through = [](const std::string& type) {
    return "%a = map(%x) program={v0 = input f32 0; v1 = cast " + type + " v0; yield v1} " +
           "%b = map(%a) program={v0 = input " + type + " 0; v1 = cast f32 v0; yield v1} %y = map(%b) TANH";
  };
  expect_canonical(through("f16"), "%y = map(%x) TANH");
  expect_canonical(through("f64"), "%y = map(%x) TANH");
  expect_unchanged(through("i32"));
}

TEST(Canonicalize, MovesAMapBeforeTheLayoutThatFollowsAProduct) {
  const std::string product = "%t = transpose(%x) perm=[0, 2, 1] %p = matmul(%x, %t) result=f32 ";
  expect_canonical(product + "%r = reshape(%p) shape=[s0, 9] %y = map(%r) TANH",
                   product + "%a = map(%p) TANH %y = reshape(%a) shape=[s0, 9]");
}

TEST(Canonicalize, MultipliesABatchByOneMatrix) {
  const std::string operands =
      R"(%a = reshape(%x) shape=[s0, 12, 1] %rows = expand(%a) shape=[s0, 12, 8] %w = constant() name="" value=#2 )";
  expect_canonical(
      operands +
          "%r = reshape(%w) shape=[1, 8, 8] %all = expand(%r) shape=[s0, 8, 8] %y = matmul(%rows, %all) result=f32",
      operands + "%y = matmul(%rows, %w) result=f32");
}

TEST(Canonicalize, JoinsMapsToAReductionAndSpreadsItOverItsRows) {
  const std::string sum = "%s = reduce(%x) program={v0 = input f32 0; v1 = row_sum v0; yield v1} ";
  const std::string both = "program={v0 = input f32 0; v1 = row_sum v0; v2 = tanh v1; yield v2}";
  expect_canonical(sum + "%y = map(%s) TANH", "%y = reduce(%x) " + both);
  expect_canonical(sum + "%t = map(%s) TANH %y = expand(%t) shape=[s0, 3, 4]", "%y = map(%x) " + both);
  expect_unchanged(sum + "%y = expand(%s) shape=[s0, 3, 5]");
}

TEST(Canonicalize, SlicesInPlaceOfGatheringPositionsThatAreInRange) {
  expect_canonical("%i = iota() count=3 %y = gather(%x, %i) axis=2", "%y = slice(%x) axis=2 start=0 size=3 step=1");
  expect_unchanged("%i = iota() count=s1 %y = gather(%x, %i) axis=2");
}

TEST(Canonicalize, LogsWhatItRemovesAndKeepsItsRequirements) {
  RemovalLog log;
  const Graph graph = canonicalize(graph_of(R"(
    %x = input() type=f32[s0]
    %a = reshape(%x) shape=[2, 3] from ["/first"]
    %y = reshape(%a) shape=[s0] from ["/second"]
    inputs("x" %x) outputs("y" %y))"),
                                   log);
  EXPECT_EQ(graph.nodes().size(), 1);
  EXPECT_THAT(log["/second"], testing::HasSubstr("merged"));
  EXPECT_THROW(solve_sizes(graph, std::vector<Shape>{{5}}), Error);
}

}  // namespace
}  // namespace fusible
