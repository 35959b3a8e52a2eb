#include "kernels/common/epilogue.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

#include "ir/phases.h"
#include "kernels/common/source.h"

namespace fusible {
namespace {

// `pattern` for each of these accesses, with its {type}, its {name}, and whether it is {per_row} or {in_all_rows}.
std::string for_each(const Region& region, std::string_view role, std::span<const int> numbers,
                     std::string_view pattern) {
  std::string text;
  for (const int i : numbers) {
    text += fmt::format(fmt::runtime(pattern), fmt::arg("type", fmt::format("{}<{}>", role, i)),
                        fmt::arg("name", fmt::format("{}{}", role, i)),
                        fmt::arg("per_row", role == "Store" && is_per_row(region, region.stores[i])),
                        fmt::arg("in_all_rows", role == "Load" && single_stride(region.loads[i].view.axes[1]) == 0));
  }
  return text;
}

struct Totals {
  int phases = 0;
  std::string members, reset, accumulate, visit;
};

Totals write_totals(const Program& program) {
  Totals totals;
  const std::vector<int> phases = count_phases(program);
  for (std::size_t number = 0; number < phases.size(); ++number) {
    const Instruction& instruction = program.instructions()[number];
    if (!is_row_reduction(instruction.opcode)) continue;
    totals.phases = std::max(totals.phases, phases[number]);
    const int phase = phases[number] - 1;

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
    totals.reset += write("    total{n} = {neutral};\n");
    totals.accumulate += write(
        "    if constexpr (Phase == {phase}) row.total{n} = {join}(row.total{n}, counts ? v{operand} : {neutral});\n");
    totals.visit += write(
        "  if constexpr (Phase == {phase}) visit([]({type} x, {type} y) {{ return {join}(x, y); }}, "
        "rows.total{n}...);\n");
  }
  return totals;
}

// The last float32 value before the reductions through which all that follows depends on the anchor.
int find_waist(const Region& region, const Program& program) {
  const std::vector<Instruction>& code = program.instructions();
  const bool has_sums = region.as<anchor::Product>() != nullptr || region.as<anchor::Chain>() != nullptr;
  if (!has_sums || !program.reduces_rows()) return -1;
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
  for (const int output : program.outputs()) {
    if (last_use.contains(output)) last_use[output] = static_cast<int>(code.size());
  }
  // `prepare` has no partners yet.
  const Instruction* partner = program.find(Opcode::kPartner);
  const int end = partner != nullptr ? std::min(first_reduction, partner->operands[0] + 1) : first_reduction;
  int waist = -1;
  for (int reach = 0; const auto& [value, use] : last_use) {
    if (value < end && reach <= value && code[value].dtype == DType::kF32) waist = value;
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

std::vector<int> loads_of(const Region& region, const Program& program) {
  std::vector<int> loads;
  for (const Instruction& instruction : program.instructions()) {
    if (instruction.opcode == Opcode::kInput && instruction.input_index() >= region.first_load_input())
      loads.push_back(instruction.input_index() - region.first_load_input());
  }
  return loads;
}

bool is_per_row(const Region& region, const Access& store) {
  const Axis& columns = store.view.axes.back();
  return region.program.reduces_rows() && !columns.empty() && columns.back().stride == 0;
}

bool can_exchange_partners(const Program& program) {
  const std::vector<Instruction>& code = program.instructions();
  if (std::ranges::count(code, Opcode::kPartner, &Instruction::opcode) != 1) return false;
  const int traded = program.find(Opcode::kPartner)->operands[0];
  std::vector<bool> bypasses, follows;
  for (const Instruction& instruction : code) {
    const auto needs = [&](const std::vector<bool>& marked) {
      return std::ranges::any_of(instruction.operands, [&](int operand) { return marked[operand]; });
    };
    const bool is_anchor = instruction.opcode == Opcode::kInput && instruction.input_index() == 0;
    const bool reduces = is_row_reduction(instruction.opcode);
    if (reduces && needs(follows)) return false;
    bypasses.push_back(std::ssize(bypasses) != traded && !reduces && (is_anchor || needs(bypasses)));
    follows.push_back(instruction.opcode == Opcode::kPartner || needs(follows));
  }
  return std::ranges::none_of(program.outputs(), [&](int output) { return bypasses[output]; });
}

std::string write_epilogue(const Region& region, DType anchor_type) {
  std::vector<int> stores(region.stores.size());
  std::iota(stores.begin(), stores.end(), 0);
  return write_epilogue(region, anchor_type, region.program, stores);
}

std::string write_epilogue(const Region& region, DType anchor_type, const Program& program,
                           std::span<const int> stores) {
  const int first_load = region.first_load_input();
  const auto print = [&](int input_zero) {
    const auto input = [&](int i) {
      return i < first_load ? "anchor[i]" : fmt::format("value_of<Load<{0}>>(Load{0}[i])", i - first_load);
    };
    return Source::print(program, input, [&](int i) { return fmt::format("Store{}[i]", stores[i]); }, input_zero);
  };
  // Code that gets one value in the anchor's place, and leaves another there.
  const auto replace = [&](int from, int to) {
    return to < 0 ? "" : print(from) + fmt::format("    anchor[i] = v{};\n", to);
  };
  const int waist = find_waist(region, program);
  const Instruction* partner = program.find(Opcode::kPartner);
  const int traded = partner != nullptr ? partner->operands[0] : -1;
  const std::vector<int> loads = loads_of(region, program);
  const auto for_loads = [&](std::string_view pattern) { return for_each(region, "Load", loads, pattern); };
  const auto for_stores = [&](std::string_view pattern) { return for_each(region, "Store", stores, pattern); };
  const auto for_all = [&](std::string_view pattern) { return for_loads(pattern) + for_stores(pattern); };
  const Totals totals = write_totals(program);
  return fmt::format(
      R"(using AnchorValue = {anchor};
constexpr int kPhases = {phases};
struct Row {{
{offsets}{totals}  Row() = default;
  __forceinline__ Row(const Arguments& a, Index batch, Index row) {{
{locate}  }}
  __forceinline__ void reset_totals() {{
{reset}  }}
}};
template <int Phase, class Visit> __forceinline__ void for_each_total(Visit visit, auto&... rows) {{
{visit}}}
template <class Visit> __forceinline__ void for_each_load(const Row& row, Visit visit) {{
{visit_loads}}}
template <int Count> struct Epilogue {{
{loaded}  __forceinline__ void fetch(const Arguments& a, const Row& row, auto column) {{
{loads}  }}
  __forceinline__ void fetch_below(const Arguments& a, const Row& row, auto column, const Epilogue& above) {{
{loads_below}  }}
  __forceinline__ void prepare(const Row& row, AnchorValue (&anchor)[Count], const AnchorValue (&partner)[Count] = {{}}) const {{
{results}#pragma unroll
  for (int i = 0; i < Count; ++i) {{
{prepare}  }}
  }}
  __forceinline__ void expose(const Row& row, AnchorValue (&anchor)[Count], const AnchorValue (&partner)[Count] = {{}}) const {{
{results}#pragma unroll
  for (int i = 0; i < Count; ++i) {{
{expose}  }}
  }}
  template <int Phase> __forceinline__ void accumulate(Row& row, bool counts, const AnchorValue (&anchor)[Count], const AnchorValue (&partner)[Count] = {{}}) const {{
{results}#pragma unroll
  for (int i = 0; i < Count; ++i) {{
{accumulate}  }}
  }}
  template <bool PerRow = false>
  __forceinline__ void finish(const Arguments& a, const Row& row, auto column, const AnchorValue (&anchor)[Count], bool wanted = true, const AnchorValue (&partner)[Count] = {{}}) const {{
{results}#pragma unroll
  for (int i = 0; i < Count; ++i) {{
{program}  }}
{stores}  }}
}};)",
      fmt::arg("anchor", value_type(anchor_type)), fmt::arg("phases", totals.phases),
      fmt::arg("offsets", for_all("  Index {name} = 0;\n")), fmt::arg("totals", totals.members),
      fmt::arg("locate", for_all("    {name} = {type}::offset(a, batch, row, 0);\n")), fmt::arg("visit", totals.visit),
      fmt::arg("loaded", for_loads("  typename {type}::Stored {name}[Count];\n")),
      fmt::arg("visit_loads", for_loads("  visit({type}{{}}, row.{name});\n")), fmt::arg("prepare", replace(-1, waist)),
      fmt::arg("expose", replace(waist, traded)), fmt::arg("reset", totals.reset),
      fmt::arg("loads", for_loads("    load_stored<{type}>(a, row.{name}, column, {name});\n")),
      fmt::arg("loads_below", for_loads("    if constexpr ({in_all_rows}) copy_all(above.{name}, {name});\n"
                                        "    else load_stored<{type}>(a, row.{name}, column, {name});\n")),
      fmt::arg("results", for_stores("    Value<{type}> {name}[Count];\n")),
      fmt::arg("accumulate", totals.phases > 0 ? print(waist) + totals.accumulate : ""),
      fmt::arg("program", print(traded < 0 ? waist : traded)),
      fmt::arg("stores",
               for_stores(
                   "    if constexpr (PerRow == {per_row}) store<{type}>(a, row.{name}, column, {name}, wanted);\n")));
}

}  // namespace fusible
