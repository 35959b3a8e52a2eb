#include "ir/text.h"

#include <bit>

#include "ops/ops.h"
#include "refusal.h"

namespace fusible {
namespace {

constexpr std::string_view kEveryOp = R"(graph symbols=["batch", "a \"quoted\" name\\"] {
  require got=s1 wanted=2*s0 broadcasts=true what="a size"
  %0 = input() type=f32[s0, 4]
  %1 = constant() name="weights" value=#0 from ["first", "second"]
  %2 = matmul(%0, %1) result=f32
  %3 = reshape(%2) shape=[s0, 1, 1, 2, 1]
  %4 = reshape(%1) shape=[1, 2, 2, 2]
  %5 = slice(%4) axis=1 start=1 size=1 step=-1
  %6 = constant() name="" value=#1
  %7 = constant() name="" value=#2
  %8 = expand(%7) shape=[1, 1, 2]
  %9 = recurrence(%3, %5, %6, %8) reversed=[1] cells=[{v0 = input f32 0; v1 = input f32 2; v2 = add v0 v1; yield v2}] product_gates=[1] states=1
  %10 = transpose(%9.1) perm=[2, 0, 1]
  %11 = size_list() values=[floor_div(s0 + 1, 2), lesser(s1, 3)]
  %12 = iota() count=s1
  %13 = concat(%11, %12) axis=0
  %14 = gather(%10, %13) axis=0
  %15 = map(%14) program={v0 = input f32 0; v1 = constant f32 -inf; v2 = maximum v0 v1; v3 = cast f16 v2; yield v3 v2}
  inputs("x" %0) outputs("y" %15.1, "z" %9)
})";

GraphText every_op() {
  return {std::string(kEveryOp),
          {Tensor::allocate(DType::kF32, {4, 2}), Tensor::allocate(DType::kF32, {1, 0, 2}),
           Tensor::allocate(DType::kF32, {1, 1, 1})}};
}

TEST(Text, RoundTripsEveryOp) {
  const GraphText given = every_op();
  const GraphText printed = print_graph(parse_graph(given));
  EXPECT_EQ(printed.text, given.text);
  EXPECT_EQ(printed.tensors.at(0).data, given.tensors[0].data);
}

TEST(Text, KeepsEveryBitOfAConstant) {
  for (const double value : {0.1, -0.0, 1e-320, 0x1.fffffffffffffp1023}) {
    Program program;
    program.add_output(program.constant(value, DType::kF64));
    TextWriter writer;
    writer.write(program);
    const Scalar read = TextReader(writer.text, {}).next<Program>().instructions()[0].literal;
    EXPECT_EQ(std::bit_cast<int64_t>(std::get<double>(read)), std::bit_cast<int64_t>(value));
  }
}

TEST(Text, RefusesATextThatIsCutOffAnywhere) {
  for (GraphText cut = every_op(); !cut.text.empty();) {
    cut.text.pop_back();
    EXPECT_THROW(parse_graph(cut), Error) << cut.text;
  }
}

TEST(Text, NamesWhatIsWrong) {
  EXPECT_REFUSAL(parse_graph({"graph { %a = warp() }"}), "unknown op 'warp'");
  EXPECT_REFUSAL(parse_graph({"graph { %a = transpose(%b) }"}), "defined earlier");
  EXPECT_REFUSAL(parse_graph({"graph { %a = constant() name=\"\" value=#0 }"}), "stored tensor");
  EXPECT_REFUSAL(parse_graph({"graph { %a = iota() count=2 %b = transpose(%a) perm=[1] }"}), "%b: [1] is not an order");
}

}  // namespace
}  // namespace fusible
