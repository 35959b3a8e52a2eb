// What the CPU's anchors have in common.
#pragma once

#include <memory>

#include "cpu/strided.h"
#include "plan/backend.h"

namespace fusible::cpu {

/// The memory of one run of a region.
class Memory {
 public:
  Memory(const Region& region, const Addresses& addresses) : region_(region), addresses_(addresses) {}

  Pointer operand(std::size_t i) const { return {addresses_.accesses[i], region_.operands[i].dtype}; }
  Pointer load(std::size_t i) const {
    return {addresses_.accesses[region_.operands.size() + i], region_.loads[i].dtype};
  }
  Pointer store(std::size_t i) const {
    return {addresses_.accesses[region_.operands.size() + region_.loads.size() + i], region_.stores[i].dtype};
  }
  void* scratch() const { return addresses_.scratch; }

 private:
  const Region& region_;
  const Addresses& addresses_;
};

enum class Outcome : bool { kDone, kClampedAnIndex };

class HostLaunch : public Launch {
 public:
  virtual Outcome run(const Addresses& addresses) = 0;
};

/// `Prepared` is made from the region once. Each binding is a `Bound`, which shares it.
template <class Prepared, class Bound>
class HostExecutable final : public Executable {
 public:
  explicit HostExecutable(const Region& region) : prepared_(std::make_shared<Prepared>(region)) {}
  std::unique_ptr<Launch> bind(const Sizes& sizes) const override { return std::make_unique<Bound>(prepared_, sizes); }

 private:
  std::shared_ptr<Prepared> prepared_;
};

/// For the anchors None, Integers, Gather and Pad.
std::shared_ptr<Executable> load_pointwise(const Region& region);
/// For Accumulate, Sort and Scatter. Null for any other anchor.
std::shared_ptr<Executable> load_ordered(const Region& region);
/// For a row program.
std::shared_ptr<Executable> load_rows(const Region& region);
std::shared_ptr<Executable> load_attention(const Region& region);
std::shared_ptr<Executable> load_product(const Region& region);
std::shared_ptr<Executable> load_recurrence(const Region& region);

}  // namespace fusible::cpu
