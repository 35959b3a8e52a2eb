#include "kernels/common/wgmma.h"

#include <fmt/format.h>

namespace fusible {
namespace {

// Each takes 32 bytes of K.
std::string_view types_of(Operand operand) {
  if (operand == Operand::kTf32) return "k8.f32.tf32.tf32";
  if (operand == Operand::kFp8) return "k32.f32.e4m3.e4m3";
  if (operand == Operand::kInt8) return "k32.s32.s8.s8";
  return operand == Operand::kFp16 ? "k16.f32.f16.f16" : "k16.f32.bf16.bf16";
}

// Floats have a sign for each operand, and 16-bit ones in shared memory may be transposed.
std::string_view options_of(Operand operand, FirstOperand first) {
  if (operand == Operand::kInt8) return "";
  if (operand == Operand::kFp8 || operand == Operand::kTf32) return ", 1, 1";
  if (first == FirstOperand::kShared) return ", 1, 1, 0, 0";
  return first == FirstOperand::kRegisters ? ", 1, 1, 0" : ", 1, 1, 1";
}

}  // namespace

std::optional<std::string> wgmma_refusal(const Target& target, Operand operand) {
  if (!target.has_wgmma()) return fmt::format("wgmma needs sm_90, and the target is sm_{}", target.sm);
  if (storage_of(operand) == DType::kF32)
    return fmt::format("it takes operands of up to 16 bits, and these are {}", name_of(operand));
  return std::nullopt;
}

bool may_repeat_rows(const Access& operand) {
  const Axis& rows = operand.view.axes.end()[-2];
  if (rows.empty() || rows[0].stride == aligned_pitch(size_of(operand.view.axes.back()), operand.dtype)) return false;
  // Where one of its sizes is 0, nothing is read.
  Dim stride = rows[0].stride;
  for (const Axis& axis : operand.view.axes) {
    for (const Factor& factor : axis) {
      if (!factor.size.is_constant()) stride = divide_exactly(stride, factor.size).value_or(stride);
    }
  }
  return !(stride - 1).never_negative();
}

std::string write_wgmma(int64_t columns, Operand operand, FirstOperand first) {
  const int64_t count = columns / 2;
  std::string registers;
  std::string constraints;
  for (int64_t i = 0; i < count; ++i) {
    registers += fmt::format("{}%{}", i > 0 ? ", " : "", i);
    constraints +=
        fmt::format(fmt::runtime(operand == Operand::kInt8 ? R"({}"+r"(reinterpret_cast<int&>(sums[{}][{}])))"
                                                           : R"({}"+f"(sums[{}][{}]))"),
                    i > 0 ? ", " : "", i / 4, i % 4);
  }
  const bool is_shared = first == FirstOperand::kShared;
  const std::string a = is_shared ? fmt::format("%{}", count + 2)
                                  : fmt::format("{{%{}, %{}, %{}, %{}}}", count + 2, count + 3, count + 4, count + 5);
  return fmt::format(
      R"(template <int Adds = 1> __forceinline__ void wgmma(float (&sums)[{tiles}][4], {a_type} a, Bits64 b) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{columns}{types} {{{registers}}}, {a}, %{b}, %{adds}{options};"
               : {constraints} : "l"(b), "n"(Adds), {a_constraints});
}})",
      fmt::arg("tiles", columns / 8), fmt::arg("columns", columns), fmt::arg("a_type", is_shared ? "Bits64" : "uint4"),
      fmt::arg("types", types_of(operand)), fmt::arg("registers", registers), fmt::arg("a", a), fmt::arg("b", count),
      fmt::arg("adds", count + 1), fmt::arg("options", options_of(operand, first)),
      fmt::arg("constraints", constraints),
      fmt::arg("a_constraints", is_shared ? R"("l"(a))" : R"("r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w))"));
}

}  // namespace fusible
