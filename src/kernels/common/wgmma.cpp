#include "kernels/common/wgmma.h"

#include <fmt/format.h>

namespace fusible {

std::optional<std::string> wgmma_refusal(const Target& target, Operand operand) {
  if (!target.has_wgmma()) return fmt::format("wgmma needs sm_90, and the target is sm_{}", target.sm);
  if (!is_half(storage_of(operand))) return fmt::format("it takes 16-bit operands, and these are {}", name_of(operand));
  return std::nullopt;
}

std::string write_wgmma(int64_t columns, Operand operand, FirstOperand first) {
  const int64_t count = columns / 2;
  std::string registers;
  std::string constraints;
  for (int64_t i = 0; i < count; ++i) {
    registers += fmt::format("{}%{}", i > 0 ? ", " : "", i);
    constraints += fmt::format(R"({}"+f"(sums[{}][{}]))", i > 0 ? ", " : "", i / 4, i % 4);
  }
  const bool is_shared = first == FirstOperand::kShared;
  const std::string a = is_shared ? fmt::format("%{}", count + 2)
                                  : fmt::format("{{%{}, %{}, %{}, %{}}}", count + 2, count + 3, count + 4, count + 5);
  return fmt::format(
      R"(template <int Adds = 1> __forceinline__ void wgmma(float (&sums)[{tiles}][4], {a_type} a, Bits64 b) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{type}.{type} {{{registers}}}, {a}, %{b}, %{adds}, 1, 1, {transposes};"
               : {constraints} : "l"(b), "n"(Adds), {a_constraints});
}})",
      fmt::arg("tiles", columns / 8), fmt::arg("columns", columns), fmt::arg("a_type", is_shared ? "Bits64" : "uint4"),
      fmt::arg("type", operand == Operand::kFp16 ? "f16" : "bf16"), fmt::arg("registers", registers), fmt::arg("a", a),
      fmt::arg("b", count), fmt::arg("adds", count + 1),
      fmt::arg("transposes", is_shared                           ? "0, 0"
                             : first == FirstOperand::kRegisters ? "0"
                                                                 : "1"),
      fmt::arg("constraints", constraints),
      fmt::arg("a_constraints", is_shared ? R"("l"(a))" : R"("r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w))"));
}

}  // namespace fusible
