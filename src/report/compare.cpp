// Says in plain words why one side is slower.
#include "fusible/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "report/align.h"
#include "report/format.h"
#include "report/rows.h"

namespace fusible {
namespace {

using namespace report;

// A smaller ratio is within the noise of a measurement.
constexpr double kLeastRatio = 1.03;
// A smaller part of the difference is not worth a word.
constexpr double kLeastShare = 0.05;

bool are_close(double a, double b, double ratio = 1.1) { return std::max(a, b) <= ratio * std::min(a, b); }

std::string times(double ratio) { return fmt::format("{:.{}f} times", ratio, ratio < 10 ? 2 : 0); }

std::string_view source_of_times(const PlanReport& plan) {
  if (plan.measured_us) return "measured";
  return plan.is_estimate ? "estimated" : "predicted";
}

// On logarithmic axes, where times that grow as a power of the size are straight lines.
std::vector<double> find_crossings(const Comparison& comparison) {
  std::vector<double> crossings;
  std::optional<std::pair<double, double>> before;
  for (std::size_t i = 0; i < comparison.sweep.sizes.size(); ++i) {
    const double size = std::log(comparison.sweep.sizes[i]);
    const double lead = std::log(comparison.sides[0].swept_us[i] / comparison.sides[1].swept_us[i]);
    if (!std::isnormal(lead)) continue;
    if (before && before->second * lead < 0) {
      crossings.push_back(std::exp(std::lerp(before->first, size, before->second / (before->second - lead))));
    }
    before = {size, lead};
  }
  return crossings;
}

class Narrator {
 public:
  explicit Narrator(const Comparison& comparison) : comparison_(comparison) {}

  std::vector<std::string> run() && {
    tell_times();
    const bool is_same = tell_likeness();
    if (!is_same && !are_close(slow_.plan.time_us(), fast_.plan.time_us(), kLeastRatio)) {
      if (has_work_) tell_work();
      tell_launches();
      tell_groups();
      tell_largest();
      for (const Contender& side : comparison_.sides) tell_chain(side);
    }
    if (!comparison_.sweep.sizes.empty()) tell_sweep();
    return std::move(sentences_);
  }

 private:
  template <class... Args>
  void say(fmt::format_string<Args...> format, Args&&... args) {
    std::string& sentence = sentences_.emplace_back(fmt::format(format, std::forward<Args>(args)...));
    // A file's name keeps its case.
    if (sentence.starts_with("the ")) sentence[0] = 'T';
  }

  void tell_times() {
    const double slow = slow_.plan.time_us();
    const double fast = fast_.plan.time_us();
    const std::string_view slow_source = source_of_times(slow_.plan);
    const std::string_view fast_source = source_of_times(fast_.plan);
    const std::string both =
        slow_source == fast_source
            ? fmt::format("{} against {}, {}", duration(slow), duration(fast), slow_source)
            : fmt::format("{} {} against {} {}", duration(slow), slow_source, duration(fast), fast_source);
    if (are_close(slow, fast, kLeastRatio))
      return say("{} takes about as long as {}: {}.", slow_.name, fast_.name, both);
    say("{} takes {} {}: {}.", slow_.name, fast > 0 ? times(slow / fast) + " as long as" : "longer than", fast_.name,
        both);
  }

  // Returns whether both run the same kernels on one kind of device.
  bool tell_likeness() {
    if (!has_work_) return false;
    const PlanReport& slow = slow_.plan;
    const PlanReport& fast = fast_.plan;
    if (slow.target != fast.target && slow.target != "cpu" && fast.target != "cpu") {
      say("At its best, the {} multiplies at {} against the {}'s {}, and moves {} against {}.", slow.target,
          quantity(1e6 * slow.flops_per_us, "FLOP/s"), fast.target, quantity(1e6 * fast.flops_per_us, "FLOP/s"),
          quantity(1e6 * slow.bytes_per_us, "B/s"), quantity(1e6 * fast.bytes_per_us, "B/s"));
    }
    const auto are_alike = [](const StepReport& a, const StepReport& b) {
      return a.signature == b.signature && a.precision == b.precision;
    };
    if (!std::ranges::equal(slow.steps, fast.steps, are_alike)) return false;
    const bool is_same = slow.target == fast.target && slow.device_name == fast.device_name &&
                         std::ranges::equal(slow.steps, fast.steps, {}, &StepReport::kernel, &StepReport::kernel);
    say("Both run the same {}, with equal {}.", counted(std::ssize(slow.steps), "step"),
        is_same ? "kernels, so the models are not what differs" : "signatures and precisions");
    return is_same;
  }

  void tell_work() {
    const PlanReport& slow = slow_.plan;
    const PlanReport& fast = fast_.plan;
    if (slow.flops <= 0 || fast.flops <= 0 || fast.time_us() <= 0) return;
    const std::string rates = fmt::format("{} against {}", quantity(1e6 * slow.flops / slow.time_us(), "FLOP/s"),
                                          quantity(1e6 * fast.flops / fast.time_us(), "FLOP/s"));
    if (are_close(slow.flops, fast.flops)) {
      return say("It does about the same work, {}, at {}.", quantity(slow.flops, "FLOP"), rates);
    }
    const bool has_like_parameters =
        slow.parameters > 0 && are_close(static_cast<double>(slow.parameters), static_cast<double>(fast.parameters));
    say("{} does {} the work, {} against {}, at {}.", has_like_parameters ? "With about as many parameters, it" : "It",
        times(slow.flops / fast.flops), quantity(slow.flops, "FLOP"), quantity(fast.flops, "FLOP"), rates);
  }

  void tell_launches() {
    const std::size_t slow = slow_.plan.steps.size();
    const std::size_t fast = fast_.plan.steps.size();
    if (slow > fast && !are_close(static_cast<double>(slow), static_cast<double>(fast)))
      say("It has {} steps against {}.", slow, fast);
  }

  // What the slower side spends beyond the other.
  GroupTotals added_by_group() const {
    GroupTotals added = total_groups(slow_.plan);
    for (std::size_t i = 0; const GroupTotal& other : total_groups(fast_.plan)) added.at(i++).time_us -= other.time_us;
    return added;
  }

  void tell_groups() {
    GroupTotals added = added_by_group();
    std::ranges::stable_sort(added, std::greater(), &GroupTotal::time_us);
    std::vector<std::string> more;
    std::vector<std::string> less;
    for (const GroupTotal& group : added) {
      if (std::abs(group.time_us) < kLeastShare * gap_us_) continue;
      const bool adds = group.time_us > 0;
      (adds ? more : less)
          .push_back(fmt::format("{} {} on {}", duration(std::abs(group.time_us)), adds ? "more" : "less", group.name));
    }
    std::ranges::reverse(less);
    say("It spends {}{}{}.", fmt::join(more, "; "), less.empty() ? "" : "; but ", fmt::join(less, "; "));
  }

  void tell_largest() {
    const GroupTotals added = added_by_group();
    const auto added_us = [&](const Difference& each) {
      const std::vector<int>& own = each.steps.at(slower_);
      if (own.empty()) return 0.0;
      // A step without a partner explains nothing where the other side spends as much on others of its kind.
      const auto group = static_cast<std::size_t>(group_of(slow_.plan.steps[own[0]]));
      if (each.steps.at(1 - slower_).empty() && added.at(group).time_us < kLeastShare * gap_us_) return 0.0;
      return each.time_us.at(slower_) - each.time_us.at(1 - slower_);
    };
    const auto largest = std::ranges::max_element(comparison_.differences, {}, added_us);
    if (largest == comparison_.differences.end() || added_us(*largest) < kLeastShare * gap_us_) return;
    const std::vector<int>& steps = largest->steps.at(slower_);
    const StepReport& step = slow_.plan.steps[steps[0]];
    const Row row = make_row(slow_.plan, steps);
    const std::string label = label_of({.name = row.name, .layer = row.layer});
    const std::string time =
        duration(largest->time_us.at(slower_)) + (steps.size() > 1 ? fmt::format(" in {} steps", steps.size()) : "");
    const std::vector<int>& others = largest->steps.at(1 - slower_);
    if (others.empty())
      return say("The largest part is {}. It takes {}, with nothing like it in {}.", label, time, fast_.name);
    const std::string cause = contrast(step, fast_.plan.steps[others[0]]);
    say("The largest part is {}. It takes {} against {}{}{}.", label, time, duration(largest->time_us.at(1 - slower_)),
        cause.empty() ? "" : ", with ", cause);
  }

  void tell_chain(const Contender& side) {
    int64_t steps = 0;
    double time_us = 0;
    for (const StepReport& step : side.plan.steps) {
      if (step.dependent_steps <= 1 || step.bound != "latency") continue;
      steps += step.dependent_steps;
      time_us += step.time_us();
    }
    if (steps == 0 || 3 * time_us < side.plan.time_us()) return;
    say("{} of the time of {} is {} steps that must follow each other, at {:.2f} us each.",
        percentage(time_us, side.plan.time_us()), side.name, steps, time_us / static_cast<double>(steps));
  }

  void tell_sweep() {
    const auto& [dimension, sizes] = comparison_.sweep;
    const auto& [first, second] = comparison_.sides;
    const auto [ours, theirs] = std::ranges::mismatch(first.swept_us, second.swept_us);
    if (ours == first.swept_us.end())
      return say("They take equally long for {} from {} to {}.", dimension, sizes.front(), sizes.back());
    std::size_t leader = *ours < *theirs ? 0 : 1;
    if (comparison_.crossings.empty()) {
      return say("{} is the faster for {} from {} to {}: they do not cross.", comparison_.sides.at(leader).name,
                 dimension, sizes.front(), sizes.back());
    }
    std::string text =
        fmt::format("{} is the faster at {} {}", comparison_.sides.at(leader).name, dimension, sizes.front());
    for (const double size : comparison_.crossings) {
      leader = 1 - leader;
      text += fmt::format(", and {} from about {:.0f}", comparison_.sides.at(leader).name, size);
    }
    say("{}.", text);
  }

  const Comparison& comparison_;
  std::size_t slower_ = comparison_.sides[0].plan.time_us() > comparison_.sides[1].plan.time_us() ? 0 : 1;
  const Contender& slow_ = comparison_.sides.at(slower_);
  const Contender& fast_ = comparison_.sides.at(1 - slower_);
  double gap_us_ = slow_.plan.time_us() - fast_.plan.time_us();
  bool has_work_ = !is_tensorrt(slow_.plan) && !is_tensorrt(fast_.plan);
  std::vector<std::string> sentences_;
};

}  // namespace

Comparison compare(Contender first, Contender second, Sweep sweep) {
  const std::vector<int64_t>& sizes = sweep.sizes;
  require(sizes.empty() || (sizes[0] > 0 && std::ranges::adjacent_find(sizes, std::greater_equal()) == sizes.end()),
          "the sizes of a sweep must be positive and grow, but are {}", fmt::join(sizes, ", "));
  for (const Contender* side : {&first, &second}) {
    require(side->swept_us.size() == sizes.size(), "{} cannot be swept: it has times at one shape only", side->name);
  }
  Comparison comparison{{std::move(first), std::move(second)}, std::move(sweep)};
  comparison.differences = align(comparison.sides[0].plan, comparison.sides[1].plan);
  comparison.crossings = find_crossings(comparison);
  comparison.sentences = Narrator(comparison).run();
  return comparison;
}

}  // namespace fusible
