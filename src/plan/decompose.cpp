#include <algorithm>
#include <list>
#include <set>
#include <utility>

#include "passes/join.h"
#include "plan/select.h"

namespace fusible {
namespace {

using Ways = std::vector<Decomposition>;
using Queue = std::list<Region>;

// How far past a product its followers are looked for, which keeps the search linear.
constexpr int kReach = 24;

// The bare sums, which a library can compute, and then the program.
Decomposition split_off_program(const Region& product, FusedModel& model) {
  const Access sums = model.allocate(Buffer::Role::kTemporary, DType::kF32, product.domain);
  Region bare = product;
  std::get<anchor::Product>(bare.anchor).is_for_library = true;
  bare.program = Program::identity(DType::kF32);
  bare.loads = {};
  bare.stores = {sums};
  Region rest = product;
  rest.anchor = anchor::None{};
  rest.operands = {};
  rest.image = {};
  rest.loads.insert(rest.loads.begin(), sums);
  rest.notes = {"not fused into the product: the library's product and this step are faster together"};
  return {bare, rest};
}

// Nothing if some family runs it. Otherwise the first one's reason.
std::optional<std::string> find_obstacle(const Region& region, const Target& target) {
  std::optional<std::string> first;
  for (const Family* family : all_families()) {
    if (!family->serves(region)) continue;
    const auto reason = family->refusal(region, target);
    if (!reason) return std::nullopt;
    if (!first) first = reason;
  }
  return first;
}

bool reads_any(const Region& region, const std::set<int>& buffers) {
  return std::ranges::any_of(region.reads(), [&](const Access* read) { return buffers.contains(read->buffer); });
}

void add_stores(std::set<int>& buffers, const Region& region) {
  for (const Access& store : region.stores) buffers.insert(store.buffer);
}

class Decomposer {
 public:
  Decomposer(std::span<const Region> regions, const Target& target, FusedModel& model)
      : queue_(regions.begin(), regions.end()), target_(target), model_(model), readers_(model.buffers.size()) {
    for (const Region& region : queue_) {
      for (const Access* read : region.reads()) readers_[read->buffer].push_back({&region, read->view});
    }
  }

  std::vector<Ways> run() && {
    while (!queue_.empty()) {
      done_.splice(done_.begin(), queue_, queue_.begin());
      const Region& region = done_.front();
      if (target_.is_gpu() && region.as<anchor::Product>() != nullptr) {
        add_product(region);
      } else {
        groups_.push_back({{region}});
      }
    }
    return std::move(groups_);
  }

 private:
  struct Read {
    const Region* region;
    View view;
  };

  // A product and the programs that have joined its epilogue.
  struct Party {
    Region with_all_stores, joined{};
    std::vector<const Region*> followers{};
  };

  // Without what only the followers read.
  Region trimmed(Region joined, std::span<const Region* const> followers) const {
    for (std::size_t i = joined.stores.size(); i-- > 0;) {
      const int buffer = joined.stores[i].buffer;
      if (model_.buffers[buffer].role != Buffer::Role::kTemporary) continue;
      std::vector<View> others;
      for (const Read& read : readers_[buffer]) {
        if (std::ranges::count(followers, read.region) == 0) others.push_back(read.view);
      }
      if (others.size() < readers_[buffer].size()) trim_store(joined, i, others);
    }
    return joined;
  }

  bool admit(Party& party, Region& follower) const {
    auto with_all_stores = join_follower(party.with_all_stores, follower);
    if (!with_all_stores) {
      follower.notes.emplace_back(
          "not fused into the product before it: it does not keep to fixed columns of each row");
      return false;
    }
    std::vector followers = party.followers;
    followers.push_back(&follower);
    Region joined = trimmed(*with_all_stores, followers);
    const auto obstacle = find_obstacle(joined, target_);
    follower.notes.push_back("not fused into the product before it: " + obstacle.value_or("that would be slower"));
    if (!obstacle) party = {std::move(*with_all_stores), std::move(joined), std::move(followers)};
    return !obstacle;
  }

  // Followers leave the queue. So do the programs and lookups before them, such as a rotary embedding's tables, which
  // they may need and which now run first.
  Party gather_followers(const Region& product) {
    Party party{product};
    std::set<int> results, later;
    add_stores(results, product);
    std::vector<Queue::iterator> passed;
    auto next = queue_.begin();
    for (int distance = 0; distance < kReach && next != queue_.end(); ++distance) {
      const auto region = next++;
      const bool is_program = region->as<anchor::None>() != nullptr;
      const bool is_lookup = region->as<anchor::Integers>() != nullptr || region->as<anchor::Gather>() != nullptr;
      const bool is_ready = (is_program || is_lookup) && !reads_any(*region, later);
      if (is_ready && !reads_any(*region, results)) {
        passed.push_back(region);
      } else if (is_ready && is_program && admit(party, *region)) {
        add_stores(results, *region);
        for (const Queue::iterator early : passed) groups_.push_back({{*early}});
        passed.push_back(region);
        for (const Queue::iterator taken : std::exchange(passed, {})) done_.splice(done_.end(), queue_, taken);
      } else {
        add_stores(later, *region);
      }
    }
    return party;
  }

  void add_product(const Region& product) {
    Ways ways{{product}, split_off_program(product, model_)};
    const Party party = gather_followers(product);
    for (const Region* follower : party.followers) {
      for (Decomposition& way : ways) way.push_back(*follower);
    }
    if (!party.followers.empty()) ways.insert(ways.begin(), {party.joined});

    const Region* before = groups_.empty() ? nullptr : groups_.back()[0].data();
    const auto chain = before != nullptr ? join_products(*before, ways[0][0]) : std::nullopt;
    if (chain && has_one_reader(before->stores[0].buffer) && !find_obstacle(*chain, target_)) {
      for (Decomposition& way : ways) way.insert(way.begin(), *before);
      ways.insert(ways.begin(), {*chain});
      groups_.pop_back();
    }
    groups_.push_back(std::move(ways));
  }

  bool has_one_reader(int buffer) const {
    return readers_[buffer].size() == 1 && model_.buffers[buffer].role == Buffer::Role::kTemporary;
  }

  // Regions move from one to the other, and keep their addresses.
  Queue queue_, done_;
  const Target& target_;
  FusedModel& model_;
  std::vector<std::vector<Read>> readers_;  // Of each buffer.
  std::vector<Ways> groups_;
};

}  // namespace

std::vector<Ways> decompose(std::span<const Region> regions, const Target& target, FusedModel& model) {
  return Decomposer(regions, target, model).run();
}

}  // namespace fusible
