// Shares a recurrence among threads: by directions and sequences, which need no waiting, and then by units.
#include <numeric>

#include "cpu/recurrence/group.h"
#include "cpu/threads.h"

namespace fusible::cpu {
namespace {

using ops::Recurrence;
using recurrence::Prepared;

// Larger groups push the weights out of the second-level cache.
constexpr int64_t kMostGroupRows = 48;
// Weights above this many floats come from a shared cache or from memory in every step. It then takes this many rows
// to hide reading them.
constexpr int64_t kCachedWeights = 192 * 1024;
constexpr int64_t kLeastStreamingRows = 24;
// A thread's share of a step must be worth the wait for the others at its end.
constexpr double kLeastCyclesPerSlice = 8000;

std::vector<Weights> bind_weights(Prepared& prepared, const Sizes& sizes) {
  const Access& access = prepared.region.operands[Recurrence::kWeights];
  const std::vector<Axis>& axes = access.view.axes;
  const Line gates(axes[1], sizes);
  std::vector<Weights> products;
  for (int64_t gate = 0; const int64_t count : prepared.anchor.op.product_gates) {
    WeightsView view{{axes[0], sizes}, {axes[2], sizes}, {axes[3], sizes}, std::vector<int64_t>(count)};
    for (int64_t& offset : view.interleaved) offset = gates.offset_of(gate++);
    products.emplace_back(view, access.is_constant ? &prepared.stores.at(products.size()) : nullptr);
  }
  return products;
}

class RecurrenceLaunch final : public HostLaunch {
 public:
  RecurrenceLaunch(const std::shared_ptr<Prepared>& prepared, const Sizes& sizes)
      : prepared_(prepared),
        problem_(*prepared, sizes),
        weights_(bind_weights(*prepared, sizes)),
        lengths_(problem_.batch, problem_.steps) {}

  std::size_t scratch_bytes() const override {
    return std::transform_reduce(weights_.begin(), weights_.end(), std::size_t{0}, std::plus(),
                                 std::mem_fn(&Weights::scratch_bytes));
  }

  Outcome run(const Addresses& addresses) override {
    const Memory memory(prepared_->region, addresses);
    const Outcome outcome = prepared_->anchor.has_lengths ? read_lengths(memory) : Outcome::kDone;
    if (problem_.batch > 0 && problem_.directions > 0 && problem_.hidden > 0) {
      auto* scratch = static_cast<std::byte*>(memory.scratch());
      for (Weights& weights : weights_) {
        weights.prepare(memory.operand(Recurrence::kWeights), scratch);
        scratch += weights.scratch_bytes();
      }
      run_groups(memory);
    }
    return outcome;
  }

 private:
  Outcome read_lengths(const Memory& memory) {
    read(memory.operand(prepared_->anchor.op.lengths_index()), problem_.lengths, 0, problem_.batch,
         {lengths_.data(), DType::kI64});
    Outcome outcome = Outcome::kDone;
    for (int64_t& length : lengths_) {
      if (length < 0 || length > problem_.steps) outcome = Outcome::kClampedAnIndex;
      length = std::clamp<int64_t>(length, 0, problem_.steps);
    }
    return outcome;
  }

  // For each direction: as few as give every thread the same number.
  int64_t count_groups(int threads, bool streams_weights) const {
    const int64_t per_round = threads / std::gcd<int64_t>(threads, problem_.directions);
    const int64_t wanted = round_up(ceil_div(problem_.batch, kMostGroupRows), per_round);
    return std::min(wanted, ceil_div(problem_.batch, streams_weights ? kLeastStreamingRows : 1));
  }

  void run_groups(const Memory& memory) const {
    const int64_t batch = problem_.batch;
    const int64_t hidden = problem_.hidden;
    const int64_t columns = prepared_->anchor.op.gates() * hidden;
    const double step_cycles = product_cycles(batch, columns, hidden) +
                               static_cast<double>(batch * hidden) * prepared_->cells[0].states.cycles();
    const int threads = threads_for(step_cycles * static_cast<double>(problem_.steps * problem_.directions));
    const int64_t groups = count_groups(threads, columns * hidden > kCachedWeights);
    const int64_t count = groups * problem_.directions;
    const double worthwhile_slices = step_cycles / static_cast<double>(groups) / kLeastCyclesPerSlice;
    const int slices = std::max(1, static_cast<int>(std::min(worthwhile_slices, static_cast<double>(threads) / count)));
    share_tasks(count, threads, [&](Tasks& tasks) {
      while (const auto task = tasks.next()) {
        const int64_t first = batch * (*task % groups) / groups;
        const int64_t end = batch * (*task % groups + 1) / groups;
        recurrence::run_group(problem_, weights_, memory,
                              {*task / groups, first, std::span(lengths_).subspan(first, end - first)}, slices);
      }
    });
  }

  std::shared_ptr<Prepared> prepared_;
  recurrence::Problem problem_;
  std::vector<Weights> weights_;
  std::vector<int64_t> lengths_;
};

}  // namespace

std::shared_ptr<Executable> load_recurrence(const Region& region) {
  return std::make_shared<HostExecutable<Prepared, RecurrenceLaunch>>(region);
}

}  // namespace fusible::cpu
