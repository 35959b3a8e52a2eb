#include "kernels/common/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <numeric>

#include "kernels/common/embedded.h"

namespace fusible {
namespace {

constexpr int64_t kLongestRun = 16;

std::string_view stored_type(DType dtype) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"bool", "UInt2",       "UInt4",    "unsigned char", "unsigned short", "unsigned", "Bits64", "Int2",
       "Int4", "signed char", "short",    "int",           "Index",          "E2M1",     "E8M0",   "E5M2",
       "E4M3", "E5M2Fnuz",    "E4M3Fnuz", "Half",          "BFloat",         "float",    "double"});
  return kNames.at(static_cast<std::size_t>(dtype));
}

std::string include_text(std::string_view path) { return fmt::format("#line 1 \"{}\"\n{}", path, kernel_file(path)); }

struct Run {
  int64_t length = 1;
  bool repeats = false;
};

Run find_run(const View& view) {
  if (view.axes.empty() || view.axes.back().empty()) return {kLongestRun, true};
  const Axis& last = view.axes.back();
  const Factor& inner = last.back();
  const int64_t length = last.size() == 1 ? kLongestRun : std::gcd(kLongestRun, inner.size.known_divisor());
  if (inner.stride == 0) return {length, true};
  if (inner.stride != 1) return {};
  int64_t aligned = std::gcd(length, view.offset.known_divisor());
  for (const Axis& axis : view.axes) {
    for (const Factor& factor : axis) {
      if (&factor != &inner) aligned = std::gcd(aligned, factor.stride.known_divisor());
    }
  }
  return {aligned, false};
}

}  // namespace

std::string_view value_type(DType dtype) { return stored_type(computed_as(dtype)); }

GeneratedKernel make_marker() {
  const Region region{.stores = {Access{}}};
  Source source(region, Target{});
  source.add(fmt::format(R"(extern "C" __global__ void {}(const __grid_constant__ Arguments a) {{}})",
                         GeneratedKernel::kKernelName));
  return source.finish({.threads = 1, .blocks = 1});
}

Source::Source(const Region& region, const Target& target, bool cooperative)
    : region_(region),
      cooperative_(cooperative),
      // A step at load may read a constant that the step ahead is still writing.
      overlaps_(target.has_dependent_launch() && !cooperative && !region.runs_at_load()) {
  std::size_t slot = 0;
  for (const auto& [role, accesses] :
       {std::pair{"Input", &region.operands}, {"Load", &region.loads}, {"Store", &region.stores}}) {
    for (std::size_t i = 0; i < accesses->size(); ++i) define_access(role, i, slot++, (*accesses)[i]);
  }
}

void Source::include(std::string_view path) { add(include_text(path) + "#line 1 \"generated\""); }

void Source::define(std::string_view name, int64_t value) { add(fmt::format("constexpr int {} = {};", name, value)); }

void Source::define_size(std::string_view name, const Dim& size) {
  add(fmt::format("__forceinline__ Index {}(const Arguments& a) {{ return {}; }}", name, print(size)));
}

void Source::define_operand(Operand operand) {
  define("kOperand", static_cast<int>(operand));
  include("common/operand.cuh");
}

std::string Source::print(const Dim& size) {
  // Symbols print as s0, s1, ..., and no function's name has a digit.
  const std::string plain = size.to_string();
  std::string text = "Index(";
  for (std::size_t i = 0; i < plain.size();) {
    if (plain[i] != 's' || std::isdigit(plain[i + 1]) == 0) {
      text += plain[i++];
      continue;
    }
    std::size_t digits = 0;
    const int symbol = std::stoi(plain.substr(i + 1), &digits);
    symbols_ = std::max(symbols_, symbol + 1);
    text += fmt::format("a.sizes[{}]", symbol);
    i += 1 + digits;
  }
  return text + ")";
}

std::string Source::print(Scalar value, DType dtype) {
  if (!is_float(dtype)) {
    return fmt::format("static_cast<{}>({}ull)", value_type(dtype),
                       static_cast<std::uint64_t>(std::get<int64_t>(value)));
  }
  if (dtype == DType::kF64)
    return fmt::format("__longlong_as_double({:#x}ull)", std::bit_cast<std::uint64_t>(to_double(value)));
  return fmt::format("__uint_as_float({:#x}u)", std::bit_cast<std::uint32_t>(static_cast<float>(to_double(value))));
}

std::string Source::print(const Program& program, const std::function<std::string(int)>& input,
                          const std::function<std::string(int)>& output, int input_zero) {
  const auto expression = [&](const Instruction& instruction) {
    if (&instruction - program.instructions().data() == input_zero) return input(0);
    const std::vector<int>& operands = instruction.operands;
    switch (instruction.opcode) {
      case Opcode::kInput:
        return input(instruction.input_index());
      case Opcode::kConstant:
        return print(instruction.literal, instruction.dtype);
      case Opcode::kCast:
        return fmt::format("cast<{}>(v{})", stored_type(instruction.dtype), operands[0]);
      case Opcode::kPartner:
        return std::string("partner[i]");
      case Opcode::kRowSum:
      case Opcode::kRowMax:
        return fmt::format("row.total{}", &instruction - program.instructions().data());
      default:
        return fmt::format("op::{}(v{})", name_of(instruction.opcode), fmt::join(operands, ", v"));
    }
  };
  std::string text;
  for (int i = 0; const Instruction& instruction : program.instructions()) {
    text += fmt::format("    const {} v{} = {};\n", value_type(instruction.dtype), i++, expression(instruction));
  }
  for (int i = 0; int value : program.outputs()) {
    // The store rounds too.
    const Instruction& last = program.instructions()[value];
    if (value != input_zero && last.opcode == Opcode::kCast && is_float(last.dtype) && last.dtype < DType::kF32 &&
        program.dtype_of(last.operands[0]) == DType::kF32)
      value = last.operands[0];
    text += fmt::format("    {} = v{};\n", output(i++), value);
  }
  return text;
}

std::string Source::print_offset(const Axis& axis, std::string_view index) {
  std::string text = "0";
  Dim inner = 1;
  for (auto factor = axis.rbegin(); factor != axis.rend(); inner = inner * (factor++)->size) {
    if (factor->stride == 0) continue;
    std::string digit = inner == 1 ? std::string(index) : fmt::format("over({}, {})", index, print(inner));
    if (factor + 1 != axis.rend()) digit = fmt::format("modulo({}, {})", digit, print(factor->size));
    text += fmt::format(" + {} * {}", digit, print(factor->stride));
  }
  return text;
}

void Source::define_access(std::string_view role, std::size_t number, std::size_t slot, const Access& access) {
  const std::vector<Axis>& axes = access.view.axes;
  std::string parameters;
  std::string offset = "0";
  // `column` must stay linear where it can, so there the first column is part of a row's offset.
  const bool is_linear = axes.empty() || axes.back().size() <= 1;
  const std::string column = is_linear || access.first_column == 0 ? "i" : fmt::format("(i - {})", access.first_column);
  if (is_linear && access.first_column != 0) offset = print(single_stride(axes.back()).value() * -access.first_column);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    parameters += fmt::format(", Index i{}", i);
    offset += " + " + print_offset(axes[i], fmt::format("i{}", i));
  }
  const Run run = find_run(access.view);
  add(fmt::format(R"(template <> struct {role}<{number}> {{
  using Stored = {stored};
  static constexpr int kSlot = {slot}, kRun = {run}, kFp4Blocks = {fp4};
  static constexpr bool kLinear = {linear}, kRepeats = {repeats}, kConstant = {constant}, kWanted = {wanted};
  static constexpr float kScale = {scale:a};
  __forceinline__ static Index offset(const Arguments& a{parameters}) {{ return {offset}; }}
  __forceinline__ static Index column(const Arguments& a, Index i) {{ return {column}; }}
}};)",
                  fmt::arg("role", role), fmt::arg("number", number), fmt::arg("stored", stored_type(access.dtype)),
                  fmt::arg("slot", slot), fmt::arg("fp4", access.fp4_blocks), fmt::arg("run", run.length),
                  fmt::arg("repeats", run.repeats), fmt::arg("linear", is_linear),
                  fmt::arg("constant", access.is_constant), fmt::arg("wanted", access.buffer >= 0),
                  fmt::arg("scale", access.scale), fmt::arg("parameters", parameters), fmt::arg("offset", offset),
                  fmt::arg("column", print_offset(axes.empty() ? Axis{} : axes.back(), column))));
}

GeneratedKernel Source::finish(GeneratedKernel kernel) const {
  const bool stores_halves = std::ranges::all_of(
      region_.stores, [](const Access& store) { return is_half(store.dtype) || is_code(store.dtype); });
  const bool rounds_results = !region_.exact && (stores_halves || region_.as<anchor::Recurrence>() != nullptr);
  kernel.source = fmt::format(
      "constexpr int kAccesses = {}, kSymbols = {};\nconstexpr bool kOverlaps = {}, kExact = {}, kFastTanh = {};\n",
      region_.accesses().size(), symbols_, overlaps_, region_.exact, rounds_results);
  for (const char* path : {"common/codes.cuh", "common/basics.cuh", "common/math.cuh", "common/scale_tiles.cuh",
                           "common/arguments.cuh", "common/sync.cuh", "common/stopwatch.cuh"}) {
    kernel.source += include_text(path);
  }
  kernel.source += "#line 1 \"generated\"\n" + body_;
  // Every kernel gets it here, so that no family can forget it.
  const std::size_t entry = kernel.source.find(fmt::format("{}(", GeneratedKernel::kKernelName));
  kernel.source.insert(kernel.source.find('{', entry) + 1, " const Stopwatch stopwatch{a};");
  kernel.cooperative = cooperative_;
  kernel.overlaps = overlaps_;
  return kernel;
}

}  // namespace fusible
