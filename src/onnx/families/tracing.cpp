// What a traced PyTorch program means, and no op of ONNX's says.
#include "onnx/call.h"

namespace fusible::onnx {
namespace {

// A bool that follows from sizes must be true, because the trace took the path on which it is.
Values require_condition(const Call& call) {
  call.builder.require_size(call.known_number(0, "condition"), 1,
                            fmt::format("the truth of {}", call.attribute<std::string_view>("text")));
  return {};
}

// Arithmetic between a 16-bit tensor and a float32 number, which is not rounded to 16 bits first.
Values mixed_arithmetic(const Call& call) {
  const Opcode opcode = find_opcode(call.choice("opcode", {"add", "subtract", "multiply", "divide", "pow"})).value();
  return {call.builder.map(call.inputs(2), [&](auto in) {
    const DType narrow = in[is_half(in[0].dtype()) ? 0 : 1].dtype();
    return Expr::apply(opcode, {in[0].widen(), in[1].widen()}).cast(narrow);
  })};
}

}  // namespace

OpTable tracing_ops() {
  return {
      {"fusible.MixedArithmetic", mixed_arithmetic},
      {"fusible.Require", require_condition},
  };
}

}  // namespace fusible::onnx
