#include <cmath>

#include "cpu/runner.h"
#include "ops/ops.h"

namespace fusible::cpu {
namespace {

using enum DType;
using CpuPointwise = GraphTest;

constexpr std::array kTypes{kBool, kU8, kU16, kU32, kU64, kI8, kI16, kI32, kI64, kF16, kBF16, kF32, kF64};

// The corners of a type. Integers wrap into it.
std::vector<Scalar> corners(DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(dtype)) return {0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 0.375, kInfinity, -kInfinity, std::nan("")};
  const auto least = static_cast<int64_t>(~std::uint64_t{0} << (8 * size_of(dtype) - 1));
  return {int64_t{0}, int64_t{1}, int64_t{-1}, int64_t{7}, int64_t{-3}, least, ~least};
}

bool takes(Opcode opcode, DType dtype) {
  if (opcode == Opcode::kEqual || opcode == Opcode::kSelect) return true;
  if (opcode >= Opcode::kAnd) return !is_float(dtype);
  return opcode >= Opcode::kDivideByScale && opcode <= Opcode::kLerp ? is_float(dtype) : dtype != kBool;
}

double tolerance_of(DType dtype) { return dtype == kF64 ? 1e-15 : dtype == kF32 ? 2e-7 : dtype == kF16 ? 1e-3 : 8e-3; }

TEST_F(CpuPointwise, RunsEveryInstructionOnEveryTypesCorners) {
  for (int code = static_cast<int>(Opcode::kAdd); code <= static_cast<int>(Opcode::kSelect); ++code) {
    const auto opcode = static_cast<Opcode>(code);
    for (const DType dtype : kTypes) {
      if (!takes(opcode, dtype)) continue;
      SCOPED_TRACE(fmt::format("{} of {}", name_of(opcode), name_of(dtype)));
      reset();
      Program program;
      std::vector<Value> operands;
      std::vector<int> arguments;
      for (int i = 0; i < arity_of(opcode); ++i) {
        const DType type = opcode == Opcode::kSelect && i == 0 ? kBool : dtype;
        // A lerp from an infinity has no one meaning.
        const int64_t count = opcode == Opcode::kLerp || !is_float(dtype) ? 7 : 10;
        std::vector<Scalar> values = corners(type);
        values.resize(count, values[0]);
        Shape shape(arity_of(opcode), 1);
        shape[i] = count;
        operands.push_back(b_->broadcast_to(input(tensor_of(type, shape, values)), Dims(shape.size(), count)));
        arguments.push_back(program.input(i, type));
      }
      program.add_output(program.apply(opcode, arguments));
      output(b_->add(ops::Map{program}, operands));
      expect_as_reference(tolerance_of(dtype));
    }
  }
}

TEST_F(CpuPointwise, CastsBetweenAllTypes) {
  for (const DType from : kTypes) {
    SCOPED_TRACE(name_of(from));
    reset();
    const Value x = input(tensor_of(from, {std::ssize(corners(from))}, corners(from)));
    for (const DType to : kTypes) output(b_->cast(x, to));
    expect_as_reference(0);
  }
}

TEST_F(CpuPointwise, ReadsAndWritesThroughViewsAcrossTilesAndThreads) {
  for (const DType dtype : {kF32, kF16, kI8, kI64}) {
    reset();
    const Value x = b_->transpose(input(random(dtype, {37, 3, 611}, 9)), {2, 0, 1});
    const Value reversed = b_->slice(input(random(dtype, {80, 3}, 9)), 0, 79, 37, -2);
    const Value sum = b_->map({x, reversed}, [](auto in) { return in[0] + in[1]; });
    output(b_->concat({b_->transpose(sum, {1, 0, 2}), b_->transpose(x, {1, 0, 2})}, 2));
    expect_as_reference(0);
  }
}

TEST_F(CpuPointwise, SeesNewValuesInARepeatedLoad) {
  const Value x = input(random(kF32, {300, 7}));
  const Value bias = input(random(kF32, {7}));
  output(b_->map({x, bias}, [](auto in) { return in[0] + in[1]; }));
  Runner runner(graph_);
  expect_as_reference(runner.run(inputs_), 1e-7);
  inputs_[1].as<float>()[0] += 1;
  expect_as_reference(runner.run(inputs_), 1e-7);
}

TEST_F(CpuPointwise, StoresOutputsThatShareValues) {
  Program program;
  const int x = program.input(0, kF32);
  const int wide = program.apply(Opcode::kNegate, {program.cast(x, kF64)});
  const int square = program.apply(Opcode::kMultiply, {x, program.cast(wide, kF32)});
  for (const int value : {square, x, program.cast(square, kI8), square, program.constant(2.0, kF32)}) {
    program.add_output(value);
  }
  const Value first = b_->add(ops::Map{program}, {input(random(kF32, {1100}, 9))});
  for (int i = 0; i < std::ssize(program.outputs()); ++i) output({first.node, i});
  expect_as_reference(1e-7);
}

TEST_F(CpuPointwise, MakesIntegersFromSizes) {
  graph_.symbols = {"n"};
  const Dim n = Dim::symbol(0);
  input(Tensor{}, {n});
  output(b_->cast(b_->add(ops::Iota{n}), kF32));
  output(b_->add(ops::SizeList{{n * 2, 5}}));
  for (const int64_t size : {0, 1, 1500}) {
    inputs_ = {random(kF32, {size})};
    expect_as_reference(0);
  }
}

TEST_F(CpuPointwise, GathersAlongEachAxis) {
  for (int64_t axis = 0; axis < 3; ++axis) {
    for (const DType index_type : {kI32, kI64}) {
      reset();
      const Value data = b_->transpose(input(random(kF16, {9, 130, 11})), {2, 0, 1});
      output(b_->cast(b_->gather(data, input(random(index_type, {4, 5}, 9)), axis), kF32));
      expect_as_reference(0);
    }
  }
}

TEST_F(CpuPointwise, ClampsAndReportsABadIndex) {
  const Value data = input(tensor_of(kF32, {3}, {1.0, 2.0, 3.0}));
  output(b_->gather(data, input(random(kI64, {2})), 0));
  Runner runner(graph_);
  const auto gather = [&](int64_t first, int64_t second) {
    return values_of(runner.run({inputs_[0], tensor_of(kI64, {2}, {first, second})})[0]);
  };
  EXPECT_EQ(gather(3, 1), (std::vector{3.0, 2.0}));
  EXPECT_TRUE(runner.faulted());
  EXPECT_EQ(gather(INT64_MIN, INT64_MAX), (std::vector{1.0, 3.0}));
  EXPECT_TRUE(runner.faulted());
  EXPECT_EQ(gather(-3, 2), (std::vector{1.0, 3.0}));
  EXPECT_FALSE(runner.faulted());
}

TEST_F(CpuPointwise, ReportsAGatherFromNothing) {
  graph_.symbols = {"n"};
  const Value data = input(random(kF32, {0}), {Dim::symbol(0)});
  output(b_->gather(data, input(random(kI64, {2})), 0));
  Runner runner(graph_);
  EXPECT_EQ(values_of(runner.run(inputs_)[0]), (std::vector{0.0, 0.0}));
  EXPECT_TRUE(runner.faulted());
}

}  // namespace
}  // namespace fusible::cpu
