#include "kernels/common/epilogue.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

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
  const std::string program = Source::print(
      region.program, [&](int i) { return i < first_load ? "anchor[i]" : fmt::format("Load{}[i]", i - first_load); },
      [](int i) { return fmt::format("Store{}[i]", i); });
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
template <int Count> struct Epilogue {{
{loaded}  __forceinline__ void fetch(const Arguments& a, const Row& row, Index column) {{
{loads}  }}
  template <int Phase> __forceinline__ void accumulate(Row& row, bool counts, const AnchorValue (&anchor)[Count]) const {{
{results}#pragma unroll
  for (int i = 0; i < Count; ++i) {{
{accumulate}  }}
  }}
  template <bool PerRow = false>
  __forceinline__ void finish(const Arguments& a, const Row& row, Index column, const AnchorValue (&anchor)[Count]) const {{
{results}#pragma unroll
  for (int i = 0; i < Count; ++i) {{
{program}  }}
{stores}  }}
}};)",
      fmt::arg("anchor", value_type(anchor_type)), fmt::arg("phases", totals.phases),
      fmt::arg("offsets", for_all("  Index {name} = 0;\n")), fmt::arg("totals", totals.members),
      fmt::arg("locate", for_all("    {name} = {type}::offset(a, batch, row, 0);\n")), fmt::arg("visit", totals.visit),
      fmt::arg("loaded", for_each(region, "Load", "  Value<{type}> {name}[Count];\n")),
      fmt::arg("loads", for_each(region, "Load", "    load<{type}>(a, row.{name}, column, {name});\n")),
      fmt::arg("results", for_each(region, "Store", "    Value<{type}> {name}[Count];\n")),
      fmt::arg("accumulate", totals.phases > 0 ? program + totals.accumulate : ""), fmt::arg("program", program),
      fmt::arg("stores",
               for_each(region, "Store",
                        "    if constexpr (PerRow == {per_row}) store<{type}>(a, row.{name}, column, {name});\n")));
}

}  // namespace fusible
