#include "plan/select.h"

#include <algorithm>
#include <map>

#include "kernels/work.h"
#include "plan/signature.h"

namespace fusible {
namespace {

// Each one costs a compilation and a few runs.
constexpr std::size_t kMostAlternatives = 8;
constexpr int kMostOfOneFamily = 6;
// How far off the cost model may be.
constexpr double kSlowestWorthTiming = 1.6;

struct Ranked {
  Tactic tactic;
  double predicted_us = 0;
};

// Adds to `notes` why the other families cannot run it.
std::vector<Ranked> rank_tactics(const Problem& problem, std::vector<std::string>& notes) {
  if (!problem.target.is_gpu()) return {{{"cpu"}}};
  std::vector<Ranked> ranked;
  for (const Family* family : all_families()) {
    if (!family->serves(problem.region)) continue;
    if (const auto reason = family->refusal(problem.region, problem.target)) {
      notes.push_back(fmt::format("not {}: {}", family->name(), *reason));
      continue;
    }
    for (Tactic::Settings& settings : family->candidates(problem)) {
      const Tactic tactic{std::string(family->name()), std::move(settings)};
      ranked.push_back({tactic, family->predict_us(problem, tactic)});
    }
  }
  std::ranges::stable_sort(ranked, {}, &Ranked::predicted_us);
  return ranked;
}

}  // namespace

std::string Alternative::to_string() const {
  std::string text;
  for (const Step& step : steps) text += (text.empty() ? "" : ", then ") + step.tactic.to_string();
  return text;
}

double predict_us(const Step& step, const Target& target, const Sizes& sizes) {
  const Problem problem{step.region, target, sizes};
  if (!target.is_gpu()) {
    const Work work = count_work(problem);
    return std::max(work.compute_us, work.memory_us);
  }
  const double launch_us = target.has_dependent_launch() ? 0.7 : 1.2;
  return launch_us + family_of(step.tactic).predict_us(problem, step.tactic);
}

std::vector<Alternative> rank_alternatives(std::span<const Decomposition> decompositions, const Target& target,
                                           const Sizes& sizes) {
  std::vector<Alternative> alternatives;
  for (const Decomposition& regions : decompositions) {
    // Only the first region of a decomposition has a choice worth timing.
    std::vector<Step> steps;
    std::vector<Ranked> choices;
    for (Region region : regions) {
      const std::vector<Ranked> ranked = rank_tactics({region, target, sizes}, region.notes);
      if (steps.empty()) choices = ranked;
      if (ranked.empty()) break;
      steps.push_back({std::move(region), ranked[0].tactic});
    }
    if (steps.size() < regions.size()) continue;
    for (const Ranked& choice : choices) {
      steps[0].tactic = choice.tactic;
      Alternative& alternative = alternatives.emplace_back(Alternative{steps});
      for (const Step& step : steps) alternative.predicted_us += predict_us(step, target, sizes);
    }
  }
  ensure(!alternatives.empty(), "no kernel family runs a region");
  std::ranges::stable_sort(alternatives, {}, &Alternative::predicted_us);
  return alternatives;
}

std::vector<Alternative> shortlist(std::vector<Alternative> ranked) {
  const double limit = kSlowestWorthTiming * ranked[0].predicted_us;
  std::map<std::string, int> seen;
  std::erase_if(ranked, [&](const Alternative& alternative) {
    return alternative.predicted_us > limit ||
           ++seen[alternative.steps[0].tactic.family + std::to_string(alternative.steps.size())] > kMostOfOneFamily;
  });
  ranked.resize(std::min(ranked.size(), kMostAlternatives));
  return ranked;
}

}  // namespace fusible
