#include <algorithm>

#include "passes/join.h"
#include "plan/select.h"

namespace fusible {
namespace {

using Ways = std::vector<Decomposition>;

// The bare sums, which a library can compute, and then the program.
Decomposition split_off_program(const Region& product, FusedModel& model) {
  const Access sums = model.allocate(Buffer::Role::kTemporary, DType::kF32, product.domain);
  Region bare = product;
  bare.program = Program::identity(DType::kF32);
  bare.loads = {};
  bare.stores = {sums};
  Region rest = product;
  rest.anchor = anchor::None{};
  rest.operands = {};
  rest.loads.insert(rest.loads.begin(), sums);
  rest.notes = {"not fused into the product: the library's product and this step are faster together"};
  return {bare, rest};
}

bool has_kernel(const Region& region, const Target& target) {
  return std::ranges::any_of(
      all_families(), [&](const Family* family) { return family->serves(region) && !family->refusal(region, target); });
}

}  // namespace

std::vector<Ways> decompose(std::span<const Region> regions, const Target& target, FusedModel& model) {
  std::vector<int> readers(model.buffers.size());
  for (const Region& region : regions) {
    for (const Access* read : region.reads()) ++readers[read->buffer];
  }
  const auto has_one_reader = [&](const Access& store) {
    return store.buffer >= 0 && readers[store.buffer] == 1 &&
           model.buffers[store.buffer].role == Buffer::Role::kTemporary;
  };

  std::vector<Ways> groups;
  for (std::size_t i = 0; i < regions.size(); ++i) {
    const Region& region = regions[i];
    Ways ways{{region}};
    if (!target.is_gpu() || region.as<anchor::Product>() == nullptr) {
      groups.push_back(std::move(ways));
      continue;
    }
    ways.push_back(split_off_program(region, model));
    const auto joined =
        i + 1 < regions.size() ? join_rows(region, regions[i + 1], !has_one_reader(region.stores[0])) : std::nullopt;
    if (joined) {
      Region rows = regions[++i];
      rows.notes.emplace_back(has_kernel(*joined, target)
                                  ? "not fused into the product before it, which would be slower"
                                  : "not fused into the product before it: that needs wgmma, and rows of at most 256");
      for (Decomposition& way : ways) way.push_back(rows);
      ways.insert(ways.begin(), {*joined});
    }
    const Region* before = groups.empty() ? nullptr : groups.back()[0].data();
    const auto chain =
        before != nullptr && has_one_reader(before->stores[0]) ? join_products(*before, ways[0][0]) : std::nullopt;
    if (chain && has_kernel(*chain, target)) {
      for (Decomposition& way : ways) way.insert(way.begin(), *before);
      ways.insert(ways.begin(), {*chain});
      groups.pop_back();
    }
    groups.push_back(std::move(ways));
  }
  return groups;
}

}  // namespace fusible
