#include "kernels/product/strips.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>
#include <utility>

#include "kernels/common/epilogue.h"
#include "passes/join.h"

namespace fusible {
namespace {

int64_t partner_distance(const Program& program) {
  const Instruction* partner = program.find(Opcode::kPartner);
  return partner != nullptr ? std::get<int64_t>(partner->literal) : 0;
}

// As many pieces as there are registers for, beside the sums.
int64_t pieces_ahead(const Region& region, const Program& program, const MainLoop& loop, int64_t vector) {
  int64_t bytes = 4;
  for (const int number : loads_of(region, program)) {
    const Access& load = region.loads[number];
    const int rows = single_stride(load.view.axes[1]) == 0 ? 1 : 2;
    if (single_stride(load.view.axes[2]) != 0)
      bytes += rows * std::max<int64_t>(vector * static_cast<int64_t>(size_of(load.dtype)), 4);
  }
  // The passes before and after a trade of partners hold different loads.
  int64_t room = partner_distance(program) > 0 ? 380 : program.reduces_rows() ? 150 : 200;
  // The first pieces are loaded before the main loop, where three warpgroups or two wide sets of sums leave less.
  if (loop.tile_m > 128 || (loop.promotes && loop.tile_n > 128)) room = std::min<int64_t>(room, 110);
  return std::clamp<int64_t>(room / bytes - 1, 0, 4);
}

}  // namespace

double count_instructions(const Program& program) {
  double count = 0;
  for (const Instruction& instruction : program.instructions()) {
    const bool is_function = instruction.opcode >= Opcode::kSqrt && instruction.opcode <= Opcode::kSoftplus;
    if (instruction.opcode > Opcode::kConstant) count += is_function ? 8 : 1;
  }
  return count;
}

Strips::Strips(const Region& region)
    : region_(region), columns_(region.domain[2]), distance_(partner_distance(region.program)) {
  std::set<int64_t> ends;
  for (const Access& store : region.stores) {
    if (columns_.is_constant()) ends.insert({columns_of(store).first, columns_of(store).end});
  }
  if (distance_ > 0 && columns_ == 2 * distance_ && *ends.rbegin() == distance_) {
    parts_ = 2;
    columns_ = distance_;
  }
  ends.erase(0);
  ends.insert(columns_.is_constant() ? columns_.value() : 0);
  for (const int64_t end : ends) {
    Range& range = ranges_.emplace_back(Range{end});
    for (int i = 0; const Access& store : region.stores) {
      if (ends.size() == 1 || columns_of(store).contains({end - 1, end})) range.stores.push_back(i);
      ++i;
    }
    range.program = ends.size() == 1 ? region.program : region.program.keep_outputs(range.stores);
    if (ends.size() > 1) range_unit_ = std::gcd(range_unit_, end);
  }
}

std::optional<std::string> Strips::refusal() const {
  for (const Range& range : ranges_) {
    const int64_t distance = partner_distance(range.program);
    if (distance != 0 && (distance != distance_ || !can_exchange_partners(range.program)))
      return "columns can trade only one value, after any reductions";
  }
  const int64_t length = region_.row_length;
  if (length > 0 && distance_ > 0 && (parts_ > 1 || length % (2 * distance_) != 0))
    return "a column's partner must be in the same row";
  return std::nullopt;
}

int Strips::row_blocks(int tile_n) const {
  return has_whole_rows() ? static_cast<int>(std::max<int64_t>(ceil_div(region_.row_length, tile_n), 1)) : 1;
}

// The copy engine can shuffle only whole groups of one matrix.
int Strips::group(bool uses_wgmma) const {
  if (uses_wgmma && single_stride(region_.operands[1].view.axes[0]) != 0) return 8;
  int64_t group = 64;
  for (const Access& store : region_.stores) {
    if (!is_per_row(region_, store)) group = std::min(group, 64 / static_cast<int64_t>(size_of(store.dtype)));
  }
  group = std::gcd(std::max<int64_t>(group, 16), columns_.known_divisor() * (uses_wgmma ? 1 : 4));
  group = std::gcd(group, range_unit_);
  if (distance_ > 1) group = std::gcd(group, distance_);
  // Fewer than four lanes can have a short row.
  const auto length = static_cast<std::uint64_t>(has_whole_rows() ? 0 : region_.row_length);
  group = std::gcd(group, std::has_single_bit(length) ? 4 * length : length);
  return static_cast<int>(std::max<int64_t>(group, 8));
}

bool Strips::suit(const MainLoop& loop) const {
  const int width = loop.tile_n / loop.parts / loop.column_warps;
  const int64_t length = region_.row_length;
  if (width % loop.group != 0 || loop.b_box() % loop.group != 0 || range_unit_ % (loop.tile_n / loop.parts) != 0)
    return false;
  if (distance_ > 1 && (distance_ % loop.group != 0 || (parts_ == 1 && width % (2 * distance_) != 0))) return false;
  if (length == 0) return true;
  if (!has_whole_rows()) return width % length == 0 && (length % loop.group == 0 || loop.group % length == 0);
  const bool has_float_totals = std::ranges::all_of(region_.program.instructions(), [](const Instruction& instruction) {
    return !is_row_reduction(instruction.opcode) || instruction.dtype == DType::kF32;
  });
  // The blocks of a row wait for each other's totals, so all must run one program.
  return width >= length ||
         (loop.uses_wgmma && ranges_.size() == 1 && loop.row_blocks <= kMostRowBlocks && has_float_totals);
}

double Strips::count_instructions() const {
  if (ranges_.size() == 1) return fusible::count_instructions(region_.program) / parts_;
  double count = 0;
  for (int64_t first = 0; const Range& range : ranges_) {
    count +=
        fusible::count_instructions(range.program) * static_cast<double>(range.end - std::exchange(first, range.end));
  }
  return count / static_cast<double>(parts_ * ranges_.back().end);
}

void Strips::define(Source& source, const MainLoop& loop) const {
  const int width = loop.tile_n / parts_;
  const int64_t divisor = columns_.known_divisor();
  const int64_t vector = std::gcd(loop.group / 4, divisor);
  const bool is_ragged = divisor % width != 0;
  const bool shifts = is_ragged && loop.row_blocks == 1 && (columns_ - width).never_negative();
  source.define("kVector", vector);
  source.define("kShifts", shifts ? 1 : 0);
  source.define("kHasEdge", is_ragged && !shifts ? 1 : 0);
  source.define_size("row_count", region_.domain[1]);
  source.define_size("column_count", columns_);
  source.include("product/edge.cuh");
  std::string choice;
  for (int number = 0; const Range& range : ranges_) {
    source.add(fmt::format("namespace range{} {{", number));
    source.add(write_epilogue(region_, DType::kF32, range.program, range.stores));
    source.define("kAhead", pieces_ahead(region_, range.program, loop, vector));
    source.define("kRowLength", range.program.reduces_rows() && !has_whole_rows() ? region_.row_length : 0);
    source.define("kPartner", partner_distance(range.program));
    source.include("product/strip.cuh");
    source.add("}");
    if (&range != &ranges_.back()) choice += fmt::format("if (column < {}) ", range.end);
    choice += fmt::format("return visit(static_cast<range{}::Strip*>(nullptr));\n", number++);
  }
  source.add(
      fmt::format("template <class Visit> __forceinline__ auto with_strip(int column, Visit visit) {{\n{}}}", choice));
}

}  // namespace fusible
