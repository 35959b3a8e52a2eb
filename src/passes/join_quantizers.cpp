#include "passes/join_quantizers.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <utility>

#include "ir/phases.h"
#include "passes/join.h"

namespace fusible {
namespace {

// Its lanes must lie in one warp, and hold whole vectors.
constexpr int64_t kLeastBlock = 8, kLargestBlock = 32;

bool quantizes(const Region& region) {
  return region.as<anchor::None>() != nullptr &&
         std::ranges::any_of(region.program.instructions(), [](const Instruction& step) {
           return step.opcode == Opcode::kCast && size_of(step.dtype) == 1 && step.dtype != DType::kBool;
         });
}

// The same elements in the same order, over another domain.
bool reshape(Region& region, const Dims& domain) {
  for (auto* accesses : {&region.loads, &region.stores}) {
    for (Access& access : *accesses) {
      const auto view = View{{merge_axes(access.view.axes)}, access.view.offset}.reshape(domain);
      if (!view) return false;
      access.view = *view;
    }
  }
  region.domain = domain;
  return true;
}

// Whether the quantizer's blocks can be one more phase of the row program, after those that give `value`.
bool takes_blocks(const Region& rows, int value, const Region& quantizer) {
  const Dim& block = quantizer.domain.back();
  if (!block.is_constant() || block.value() < kLeastBlock || block.value() > kLargestBlock ||
      std::popcount<std::uint64_t>(block.value()) != 1 || rows.domain.back().known_divisor() % block.value() != 0) {
    return false;
  }
  const std::vector<int> phases = count_phases(rows.program);
  return (rows.row_length == 0 || block == rows.row_length) && quantizer.loads.size() == 1 &&
         phases[value] == std::ranges::max(phases) - (rows.row_length != 0 ? 1 : 0) &&
         std::ranges::max(count_phases(quantizer.program)) == 1;
}

std::optional<Region> join(Region first, Region quantizer, std::size_t load) {
  const Access between = quantizer.loads[load];
  const auto store = std::ranges::find_if(first.stores, [&](const Access& other) {
    return other.buffer == between.buffer && is_same(other.view, between.view);
  });
  if (store == first.stores.end()) return std::nullopt;
  const int value = first.program.outputs()[store - first.stores.begin()];
  if (!first.program.reduces_rows()) {
    if (first.as<anchor::None>() == nullptr || !reshape(first, quantizer.domain)) return std::nullopt;
  } else {
    if (quantizer.program.reduces_rows() && (quantizer.domain != first.domain || first.row_length != 0)) {
      if (!takes_blocks(first, value, quantizer)) return std::nullopt;
      first.row_length = quantizer.domain.back().value();
    }
    if (!reshape(quantizer, first.domain)) return std::nullopt;
  }
  std::vector<int> arguments;
  for (std::size_t i = 0; i < quantizer.loads.size(); ++i) {
    const int number = first.first_load_input() + static_cast<int>(first.loads.size());
    arguments.push_back(i == load ? value : first.program.input(number, quantizer.loads[i].dtype));
    if (i != load) first.loads.push_back(quantizer.loads[i]);
  }
  for (const int output : first.program.inline_call(quantizer.program, arguments)) first.program.add_output(output);
  first.stores.insert(first.stores.end(), quantizer.stores.begin(), quantizer.stores.end());
  first.add_sources(quantizer.sources);
  return first;
}

void drop_stores_to(Region& region, int buffer) {
  for (std::size_t i = region.stores.size(); i-- > 0;) {
    if (region.stores[i].buffer == buffer) drop_store(region, i);
  }
}

}  // namespace

void join_quantizers(FusedModel& model) {
  std::vector<int> readers(model.buffers.size());
  for (const Region& region : model.regions) {
    for (const Access* read : region.reads()) ++readers[read->buffer];
  }
  std::map<int, std::size_t> writers;  // The last one of each buffer.
  std::set<int> sums;
  for (Region& region : std::exchange(model.regions, {})) {
    const auto varies = [](const Access& load) { return !load.is_constant; };
    const auto load = std::ranges::find_if(region.loads, varies);
    if (quantizes(region) && std::ranges::count_if(region.loads, varies) == 1 && writers.contains(load->buffer)) {
      Region& first = model.regions[writers[load->buffer]];
      if (auto joined = join(first, region, load - region.loads.begin())) {
        first = std::move(*joined);
        if (--readers[load->buffer] == 0 && model.buffers[load->buffer].role == Buffer::Role::kTemporary)
          drop_stores_to(first, load->buffer);
        continue;
      }
    }
    // An elementwise program on a product's results is better off in its epilogue.
    const auto is_sum = [&](const Access& read) { return sums.contains(read.buffer); };
    const bool is_plain = (region.as<anchor::None>() != nullptr || region.as<anchor::Gather>() != nullptr) &&
                          (region.program.reduces_rows() || std::ranges::none_of(region.loads, is_sum));
    for (const Access& store : region.stores) {
      writers.erase(store.buffer);
      if (region.as<anchor::Product>() != nullptr) sums.insert(store.buffer);
      if (is_plain) writers[store.buffer] = model.regions.size();
    }
    model.regions.push_back(std::move(region));
  }
}

}  // namespace fusible
