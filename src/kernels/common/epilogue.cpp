#include "kernels/common/epilogue.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>

#include "kernels/common/source.h"

namespace fusible {
namespace {

// `pattern` for each access, with its {type}, its {name}, and whether it is {per_row}.
std::string for_each(const Region& region, std::string_view role, std::string_view pattern) {
  const std::vector<Access>& accesses = role == "Load" ? region.loads : region.stores;
  std::string text;
  for (std::size_t i = 0; i < accesses.size(); ++i) {
    const Axis& columns = accesses[i].view.axes.back();
    const bool per_row = region.program.reduces_rows() && !columns.empty() && single_stride(columns) == 0;
    text += fmt::format(fmt::runtime(pattern), fmt::arg("type", fmt::format("{}<{}>", role, i)),
                        fmt::arg("name", fmt::format("{}{}", role, i)), fmt::arg("per_row", per_row));
  }
  return text;
}

struct Totals {
  int phases = 0;
  std::string members, accumulate, visit;
};

Totals write_totals(const Program& program) {
  Totals totals;
  std::vector<int> phases_before;  // That each instruction needs.
  for (const Instruction& instruction : program.instructions()) {
    int phase = 0;
    for (const int operand : instruction.operands) phase = std::max(phase, phases_before[operand]);
    const std::size_t number = phases_before.size();
    phases_before.push_back(phase);
    if (!is_row_reduction(instruction.opcode)) continue;
    totals.phases = std::max(totals.phases, ++phases_before.back());

    const bool sums = instruction.opcode == Opcode::kRowSum;
    const Scalar neutral =
        convert(sums ? 0.0 : -std::numeric_limits<double>::infinity(), DType::kF64, instruction.dtype);
    const auto write = [&](std::string_view pattern) {
      return fmt::format(fmt::runtime(pattern), fmt::arg("type", value_type(instruction.dtype)), fmt::arg("n", number),
                         fmt::arg("phase", phase), fmt::arg("join", sums ? "op::add" : "op::maximum"),
                         fmt::arg("neutral", Source::print(neutral, instruction.dtype)),
                         fmt::arg("operand", instruction.operands[0]));
    };
    totals.members += write("  {type} total{n} = {neutral};\n");
    totals.accumulate += write(
        "    if constexpr (Phase == {phase}) row.total{n} = {join}(row.total{n}, counts ? v{operand} : {neutral});\n");
    totals.visit += write(
        "  if constexpr (Phase == {phase}) visit(row.total{n}, []({type} x, {type} y) {{ return {join}(x, y); }});\n");
  }
  return totals;
}

// The last float32 value before the reductions through which all that follows depends on the anchor.
int find_waist(const Region& region) {
  const std::vector<Instruction>& code = region.program.instructions();
  const bool has_sums = region.as<anchor::Product>() != nullptr || region.as<anchor::Chain>() != nullptr;
  if (!has_sums || !region.program.reduces_rows()) return -1;
  // The last instruction that reads each one that depends on the anchor, or the end for an output.
  std::map<int, int> last_use;
  int first_reduction = static_cast<int>(code.size());
  for (int i = 0; i < std::ssize(code); ++i) {
    if (code[i].opcode == Opcode::kInput && code[i].input_index() == 0) last_use[i] = i;
    if (is_row_reduction(code[i].opcode)) first_reduction = std::min(first_reduction, i);
    for (const int operand : code[i].operands) {
      if (last_use.contains(operand)) last_use[operand] = last_use[i] = i;
    }
  }
  for (const int output : region.program.outputs()) {
    if (last_use.contains(output)) last_use[output] = static_cast<int>(code.size());
  }
  int waist = -1;
  for (int reach = 0; const auto& [value, use] : last_use) {
    if (value < first_reduction && reach <= value && code[value].dtype == DType::kF32) waist = value;
    reach = std::max(reach, use);
  }
  return waist;
}

}  // namespace

Region with_three_axes(Region region, int batch_rank, int row_rank) {
  const auto merge = [&](const View& view) {
    const std::span<const Axis> axes = view.axes;
    return View{{merge_axes(axes.first(batch_rank)), merge_axes(axes.subspan(batch_rank, row_rank)),
                 merge_axes(axes.subspan(batch_rank + row_rank))},
                view.offset};
  };
  for (auto* accesses : {&region.operands, &region.loads, &region.stores}) {
    for (Access& access : *accesses) access.view = merge(access.view);
  }
  region.domain = merge(View::repeated(region.domain)).shape();
  return region;
}

std::string write_epilogue(const Region& region, DType anchor_type) {
  const int first_load = region.first_load_input();
  const auto print = [&](int input_zero) {
    const auto input = [&](int i) {
      return i < first_load ? "anchor[i]" : fmt::format("value_of<Load<{0}>>(Load{0}[i])", i - first_load);
    };
    return Source::print(region.program, input, [](int i) { return fmt::format("Store{}[i]", i); }, input_zero);
  };
  const int waist = find_waist(region);
  const std::string program = print(waist);
  const auto for_all = [&](std::string_view pattern) {
    return for_each(region, "Load", pattern) + for_each(region, "Store", pattern);
  };
  const Totals totals = write_totals(region.program);
  return fmt::format(
      R"(using AnchorValue = {anchor};
constexpr int kPhases = {phases};
struct Row {{
{offsets}{totals}  Row() = default;
  __forceinline__ Row(const Arguments& a, Index batch, Index row) {{
{locate}  }}
}};
template <int Phase, class Visit> __forceinline__ void for_each_total(Row& row, Visit visit) {{
{visit}}}
template <class Visit> __forceinline__ void for_each_load(const Row& row, Visit visit) {{
{visit_loads}}}
template <int Count> struct Epilogue {{
{loaded}  __forceinline__ void fetch(const Arguments& a, const Row& row, auto column) {{
{loads}  }}
  __forceinline__ void prepare(const Row& row, AnchorValue (&anchor)[Count]) const {{
{results}#pragma unroll
  for (int i = 0; i < Count; ++i) {{
{prepare}  }}
  }}
  template <int Phase> __forceinline__ void accumulate(Row& row, bool counts, const AnchorValue (&anchor)[Count]) const {{
{results}#pragma unroll
  for (int i = 0; i < Count; ++i) {{
{accumulate}  }}
  }}
  template <bool PerRow = false>
  __forceinline__ void finish(const Arguments& a, const Row& row, auto column, const AnchorValue (&anchor)[Count], bool wanted = true) const {{
{results}#pragma unroll
  for (int i = 0; i < Count; ++i) {{
{program}  }}
{stores}  }}
}};)",
      fmt::arg("anchor", value_type(anchor_type)), fmt::arg("phases", totals.phases),
      fmt::arg("offsets", for_all("  Index {name} = 0;\n")), fmt::arg("totals", totals.members),
      fmt::arg("locate", for_all("    {name} = {type}::offset(a, batch, row, 0);\n")), fmt::arg("visit", totals.visit),
      fmt::arg("loaded", for_each(region, "Load", "  typename {type}::Stored {name}[Count];\n")),
      fmt::arg("visit_loads", for_each(region, "Load", "  visit({type}{{}}, row.{name});\n")),
      fmt::arg("prepare", waist < 0 ? "" : print(-1) + fmt::format("    anchor[i] = v{};\n", waist)),
      fmt::arg("loads", for_each(region, "Load", "    load_stored<{type}>(a, row.{name}, column, {name});\n")),
      fmt::arg("results", for_each(region, "Store", "    Value<{type}> {name}[Count];\n")),
      fmt::arg("accumulate", totals.phases > 0 ? program + totals.accumulate : ""), fmt::arg("program", program),
      fmt::arg(
          "stores",
          for_each(region, "Store",
                   "    if constexpr (PerRow == {per_row}) store<{type}>(a, row.{name}, column, {name}, wanted);\n")));
}

}  // namespace fusible
