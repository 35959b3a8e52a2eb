#include "passes/packed_weights.h"

#include <algorithm>
#include <map>

#include "passes/block_scaled.h"

namespace fusible {
namespace {

bool has_more_rows_than(const Region& product, int64_t rows) { return (product.domain[1] - rows - 1).never_negative(); }

class Packer {
 public:
  explicit Packer(FusedModel& model) : model_(model) {}

  // Whether it was a product that could be changed.
  bool pack(Region& region) {
    const auto* product = region.as<anchor::Product>();
    if (product == nullptr || product->is_for_library || region.image || region.domain[0] != 1 ||
        has_more_rows_than(region, kMostRowsForPacked))
      return false;
    const Access& weights = region.operands[1];
    const auto [found, is_new] =
        packed_.try_emplace({weights.buffer, weights.view.to_string() + weights.view.offset.to_string()});
    if (is_new) found->second = add_records(region, product->operand);
    if (!found->second) return false;
    region.anchor = anchor::PackedProduct{product->operand, found->second->codes};
    region.notes.push_back(fmt::format("the weights stay packed as {}, and are unpacked in registers",
                                       found->second->codes == DType::kI4 ? "INT4" : "NVFP4"));
    region.operands[1] = found->second->records;
    return true;
  }

 private:
  struct Packed {
    Access records;
    DType codes;
  };

  std::optional<Packed> add_records(const Region& product, Operand operand) {
    const auto parts = split_weights(model_, product.operands[1]);
    if (!parts) return std::nullopt;
    const Dims shape = parts->codes.view.shape();
    const Access records = model_.allocate(Buffer::Role::kDerived, DType::kU8, {count_records(shape), kRecordBytes});
    model_.regions.push_back({.anchor = anchor::PackCodes{operand},
                              .domain = shape,
                              .operands = {parts->codes, parts->scales},
                              .stores = {records},
                              .sources = product.sources});
    return Packed{records, parts->codes.dtype};
  }

  FusedModel& model_;
  std::map<std::pair<int, std::string>, std::optional<Packed>> packed_;
};

}  // namespace

void offer_packed_weights(FusedModel& model, std::vector<std::vector<std::vector<Region>>>& groups) {
  Packer packer(model);
  for (auto& ways : groups) {
    const Region& whole = ways[0][0];
    const bool needs_no_others = whole.as<anchor::Product>() != nullptr && whole.domain[1].is_constant() &&
                                 !has_more_rows_than(whole, kMostRowsForPackedAlone);
    std::vector<std::vector<Region>> packed;
    for (std::vector<Region> way : ways) {
      int changed = 0;
      for (Region& region : way) changed += packer.pack(region) ? 1 : 0;
      if (changed > 0) packed.push_back(std::move(way));
    }
    if (needs_no_others && !packed.empty()) ways.clear();
    ways.insert(ways.end(), packed.begin(), packed.end());
  }
}

}  // namespace fusible
