#include "ir/program.h"

#include <array>

#include "ir/attributes.h"
#include "refusal.h"

namespace fusible {
namespace {

Program parse(std::string_view text) { return TextReader(text, {}).next<Program>(); }

std::string print(const Program& program) {
  TextWriter writer;
  writer.write(program);
  return writer.text;
}

TEST(Program, SharesEqualInstructionsButNotTheTwoZeros) {
  Program program;
  const int x = program.input(0, DType::kF32);
  EXPECT_EQ(program.apply(Opcode::kExp, {x}), program.apply(Opcode::kExp, {x}));
  EXPECT_EQ(program.cast(x, DType::kF32), x);
  EXPECT_NE(program.constant(0.0, DType::kF32), program.constant(-0.0, DType::kF32));
}

TEST(Program, KeepsOutputsInAnOrderThatIgnoresTheSpelling) {
  const Program first = parse("{v0 = input f32 0; v1 = input f32 1; v2 = exp v0; v3 = subtract v1 v0; yield v2 v3}");
  const Program second = parse("{v0 = input f32 1; v1 = input f32 0; v2 = subtract v0 v1; yield v2}");
  EXPECT_EQ(print(first.keep_outputs(std::array{1})), print(second));
}

TEST(Program, InlinesAnother) {
  Program program;
  const int x = program.input(0, DType::kF32);
  const Program product = parse("{v0 = input f32 0; v1 = input f32 1; v2 = multiply v0 v1; yield v2}");
  program.add_output(program.inline_call(product, std::array{x, x})[0]);
  EXPECT_EQ(print(program), "{v0 = input f32 0; v1 = multiply v0 v0; yield v1}");
}

TEST(Program, RefusesWrongTypes) {
  EXPECT_REFUSAL(parse("{v0 = input i32 0; v1 = exp v0; yield v1}"), "exp does not take int32");
  EXPECT_REFUSAL(parse("{v0 = input f32 0; v1 = select v0 v0 v0; yield v1}"), "got float32 where it needs bool");
}

}  // namespace
}  // namespace fusible
