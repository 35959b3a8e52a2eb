#include "report/align.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <deque>
#include <map>

#include "report/format.h"
#include "report/rows.h"

namespace fusible::report {
namespace {

constexpr int kNone = -1;

// Front ends write one layer as "/blocks.0/fc", "/blocks_0/fc/MatMul" or "[GEMM]_[addmm]_[blocks_0_fc/addmm_3]".
std::string plain_layer(const StepReport& step) {
  const bool is_foreign = step.signature.empty() && !step.sources.empty();
  std::string_view layer = is_foreign ? step.sources[0] : step.layer;
  layer = layer.substr(0, layer.find(", "));
  if (is_foreign && layer.starts_with('[')) layer.remove_prefix(layer.rfind('['));
  const std::size_t slash = layer.rfind('/');
  if (is_foreign && slash != 0) layer = layer.substr(0, slash);
  std::string plain(layer);
  std::ranges::replace_if(plain, [](unsigned char letter) { return letter < 0x80 && std::isalnum(letter) == 0; }, ' ');
  return plain.erase(0, plain.find_first_not_of(' '));
}

// From the surest to the loosest. An empty key matches nothing.
std::array<std::string, 5> keys_of(const StepReport& step) {
  const std::string layer = plain_layer(step);
  return {fmt::format("{}\n{}\n{}", step.layer, step.name, step.kind),
          fmt::format("{}\n{}\n{}", layer, step.name, step.kind),
          layer.empty() ? "" : fmt::format("{}\n{}", layer, step.kind), step.signature, step.name};
}

// For each step of the first plan, its partner in the second.
std::vector<int> match_steps(const PlanReport& first, const PlanReport& second) {
  using Keys = decltype(keys_of({}));
  std::vector<Keys> ours;
  std::vector<Keys> theirs;
  std::ranges::transform(first.steps, std::back_inserter(ours), keys_of);
  std::ranges::transform(second.steps, std::back_inserter(theirs), keys_of);
  std::vector<int> partners(ours.size(), kNone);
  std::vector<bool> is_taken(theirs.size());
  for (std::size_t pass = 0; pass < std::tuple_size_v<Keys>; ++pass) {
    std::map<std::string_view, std::deque<int>> waiting;
    for (int i = 0; i < std::ssize(theirs); ++i) {
      if (!is_taken[i] && !theirs[i].at(pass).empty()) waiting[theirs[i].at(pass)].push_back(i);
    }
    for (std::size_t i = 0; i < ours.size(); ++i) {
      const auto found = waiting.find(ours[i].at(pass));
      if (partners[i] != kNone || found == waiting.end() || found->second.empty()) continue;
      partners[i] = found->second.front();
      is_taken[partners[i]] = true;
      found->second.pop_front();
    }
  }
  return partners;
}

// For each step, the number of its row.
std::vector<int> number_rows(const PlanReport& plan) {
  std::vector<int> numbers(plan.steps.size());
  for (int number = 0; const Row& row : fold_steps(plan)) {
    for (const int step : row.steps) numbers[step] = number;
    ++number;
  }
  return numbers;
}

}  // namespace

std::string contrast(const StepReport& a, const StepReport& b) {
  if (a.signature.empty() || b.signature.empty()) return {};
  const auto differ = [](double x, double y) { return std::max(x, y) > 1.1 * std::min(x, y); };
  std::vector<std::string> causes;
  if (a.precision != b.precision) causes.push_back(fmt::format("{} against {}", a.precision, b.precision));
  const auto add = [&](double x, double y, std::string_view unit) {
    causes.push_back(fmt::format("{} against {}", quantity(x, unit), quantity(y, unit)));
  };
  if (differ(a.flops, b.flops)) {
    add(a.flops, b.flops, "FLOP");
  } else if (differ(a.bytes, b.bytes)) {
    add(a.bytes, b.bytes, "B");
  }
  if (a.dependent_steps != b.dependent_steps) {
    causes.push_back(fmt::format("{} dependent steps against {}", a.dependent_steps, b.dependent_steps));
  }
  const auto family = [](std::string_view kernel) { return kernel.substr(0, kernel.find(' ')); };
  if (family(a.kernel) != family(b.kernel)) {
    causes.push_back(fmt::format("the kernel {} against {}", family(a.kernel), family(b.kernel)));
  }
  return fmt::format("{}", fmt::join(causes, ", "));
}

std::vector<Difference> align(const PlanReport& first, const PlanReport& second) {
  const std::array plans{&first, &second};
  const std::array rows{number_rows(first), number_rows(second)};
  std::map<std::array<int, 2>, Difference> by_rows;
  const auto add = [&](std::array<int, 2> steps) {
    Difference& difference =
        by_rows[{steps[0] == kNone ? kNone : rows[0][steps[0]], steps[1] == kNone ? kNone : rows[1][steps[1]]}];
    for (std::size_t side = 0; side < 2; ++side) {
      if (steps[side] == kNone) continue;
      difference.steps[side].push_back(steps[side]);
      difference.time_us[side] += plans[side]->steps[steps[side]].time_us();
    }
  };
  std::vector<bool> has_partner(second.steps.size());
  for (int step = 0; const int partner : match_steps(first, second)) {
    add({step++, partner});
    if (partner != kNone) has_partner[partner] = true;
  }
  for (int step = 0; step < std::ssize(has_partner); ++step) {
    if (!has_partner[step]) add({kNone, step});
  }

  std::vector<Difference> differences;
  for (auto& [key, difference] : by_rows) {
    const auto& [ours, theirs] = difference.steps;
    const Row row = ours.empty() ? make_row(second, theirs) : make_row(first, ours);
    difference.name = row.name;
    difference.layer = row.layer;
    difference.kind = (ours.empty() ? second : first).steps[row.steps[0]].kind;
    difference.cause = ours.empty()     ? "only in the second"
                       : theirs.empty() ? "only in the first"
                                        : contrast(first.steps[ours[0]], second.steps[theirs[0]]);
    differences.push_back(std::move(difference));
  }
  std::ranges::stable_sort(differences, std::greater(),
                           [](const Difference& each) { return std::abs(each.added_us()); });
  return differences;
}

}  // namespace fusible::report
