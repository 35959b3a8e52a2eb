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

double predict_us(const Problem& problem, const Tactic& tactic) {
  const Target& target = problem.target;
  if (!target.is_gpu()) {
    const Work work = count_work(problem);
    return std::max(work.compute_us, work.memory_us);
  }
  const double launch_us = target.has_dependent_launch() ? 0.7 : 1.2;
  return launch_us + family_of(tactic).predict_us(problem, tactic);
}

struct Ranked {
  Tactic tactic;
  double predicted_us = 0;
  std::size_t way = 0;
};

// Adds to its notes why the other families cannot run it.
std::vector<Ranked> rank_tactics(Region& region, const Target& target, const Sizes& sizes) {
  const Problem problem{region, target, sizes};
  if (!target.is_gpu()) return {{{"cpu"}, predict_us(problem, {})}};
  std::vector<Ranked> ranked;
  for (const Family* family : all_families()) {
    if (!family->serves(region)) continue;
    if (const auto reason = family->refusal(region, target)) {
      region.notes.push_back(fmt::format("not {}: {}", family->name(), *reason));
      continue;
    }
    for (Tactic::Settings& settings : family->candidates(problem)) {
      const Tactic tactic{std::string(family->name()), std::move(settings)};
      ranked.push_back({tactic, predict_us(problem, tactic)});
    }
  }
  std::ranges::stable_sort(ranked, {}, &Ranked::predicted_us);
  return ranked;
}

// Only the first region of a way has a choice worth timing. Regions are large, so the choices share them.
struct Ranking {
  Ranking(std::span<const Decomposition> decompositions, const Target& target, const Sizes& sizes) {
    for (const Decomposition& regions : decompositions) {
      std::vector<Step> steps;
      std::vector<Ranked> first;
      double others_us = 0;
      for (Region region : regions) {
        const std::vector<Ranked> ranked = rank_tactics(region, target, sizes);
        if (ranked.empty()) break;
        if (steps.empty()) first = ranked;
        others_us += steps.empty() ? 0 : ranked[0].predicted_us;
        steps.push_back({std::move(region), ranked[0].tactic});
      }
      if (steps.size() < regions.size()) continue;
      for (Ranked& choice : first)
        choices.push_back({std::move(choice.tactic), choice.predicted_us + others_us, ways.size()});
      ways.push_back(std::move(steps));
    }
    ensure(!choices.empty(), "no kernel family runs a region");
    std::ranges::stable_sort(choices, {}, [&](const Ranked& choice) {
      return choice.predicted_us * (target.is_gpu() ? handicap_of(choice.tactic) : 1);
    });
  }

  std::vector<Alternative> alternatives() const {
    std::vector<Alternative> all;
    for (const Ranked& choice : choices)
      all.emplace_back(Alternative{ways[choice.way], choice.predicted_us}).steps[0].tactic = choice.tactic;
    return all;
  }

  std::vector<std::vector<Step>> ways;
  std::vector<Ranked> choices;
};

}  // namespace

double handicap_of(const Tactic& tactic) { return family_of(tactic).is_library() ? 1.15 : 1; }

std::string Alternative::to_string() const {
  std::string text;
  for (const Step& step : steps) text += (text.empty() ? "" : ", then ") + step.tactic.to_string();
  return text;
}

double predict_us(const Step& step, const Target& target, const Sizes& sizes) {
  return predict_us({step.region, target, sizes}, step.tactic);
}

std::vector<Alternative> rank_alternatives(std::span<const Decomposition> decompositions, const Target& target,
                                           const Sizes& sizes) {
  return Ranking(decompositions, target, sizes).alternatives();
}

std::vector<Step> guess_steps(const Decomposition& regions, const Target& target, const Sizes& sizes) {
  // A way's own steps already have the best tactic of each.
  return std::move(Ranking({&regions, 1}, target, sizes).ways[0]);
}

std::vector<Alternative> shortlist(std::span<const Decomposition> decompositions, const Target& target,
                                   const Sizes& sizes) {
  Ranking ranking(decompositions, target, sizes);
  const double best_us = ranking.choices[0].predicted_us;
  double limit = kSlowestWorthTiming * best_us;
  // The model of a long product is much better than that.
  if (decompositions[0][0].as<anchor::Product>() != nullptr) limit = std::min(limit, 1.05 * best_us + 15);
  std::map<std::pair<std::string, std::size_t>, int> seen;
  std::erase_if(ranking.choices, [&](const Ranked& choice) {
    return choice.predicted_us > limit || ++seen[{choice.tactic.family, choice.way}] > kMostOfOneFamily;
  });
  ranking.choices.resize(std::min(ranking.choices.size(), kMostAlternatives));
  return ranking.alternatives();
}

}  // namespace fusible
