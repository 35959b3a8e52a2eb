#include "passes/region.h"

#include <algorithm>
#include <array>

namespace fusible {

std::string_view name_of(Operand operand) {
  return std::array{"fp32", "tf32", "fp16", "bf16", "fp8", "int8"}.at(static_cast<std::size_t>(operand));
}

DType storage_of(Operand operand) {
  return std::array{DType::kF32, DType::kF32, DType::kF16, DType::kBF16, DType::kE4M3, DType::kI8}.at(
      static_cast<std::size_t>(operand));
}

std::vector<const Access*> Region::reads() const {
  std::vector<const Access*> all;
  for (const Access& access : operands) all.push_back(&access);
  for (const Access& access : loads) all.push_back(&access);
  return all;
}

std::vector<const Access*> Region::accesses() const {
  std::vector<const Access*> all = reads();
  for (const Access& access : stores) all.push_back(&access);
  return all;
}

void Region::add_sources(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::find(sources, name) == sources.end()) sources.push_back(name);
  }
}

Access FusedModel::allocate(Buffer::Role role, DType dtype, const Dims& shape, const std::optional<Dim>& row_pitch) {
  Dims stored = shape;
  if (row_pitch) stored.back() = *row_pitch;
  buffers.push_back({.role = role, .dtype = dtype, .elements = product(stored)});
  return {.buffer = static_cast<int>(buffers.size()) - 1,
          .view = View::dense(shape, row_pitch),
          .dtype = dtype,
          .is_constant = buffers.back().is_constant()};
}

bool Region::runs_at_load() const { return std::ranges::any_of(stores, &Access::is_constant); }

}  // namespace fusible
