#include "compile/tuner.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/progress.h"
#include "compile/trial.h"
#include "kernels/work.h"
#include "plan/signature.h"

namespace fusible {
namespace {

// Less than this is noise, and would make builds differ from run to run.
constexpr double kLeastGain = 1.015;
// In a real run a long step meets the card's power limit, of which a short trial shows little.
constexpr double kLongStepUs = 100, kLeastGainOfLongStep = 1.04;

struct Contest {
  const Region& region;
  std::vector<Alternative> alternatives;
  std::string key;
};

// A verdict is the winner's tactics, a line break, and a note for the user.
std::string measure(const Tuner& tuner, const Contest& contest, const Sizes& sizes) {
  std::vector<LoadedSteps> loaded;
  for (const Alternative& alternative : contest.alternatives) {
    loaded.push_back({alternative.steps, tuner.backend->load(alternative.steps)});
  }
  Trial trial(*tuner.backend, tuner.model.buffers, tuner.constants, contest.region, sizes);
  const std::vector<double> times = trial.time(loaded, contest.alternatives[0].predicted_us);
  const auto first = std::ranges::find_if(times, [](double us) { return std::isfinite(us); }) - times.begin();
  std::vector<double> costs = times;
  for (std::size_t i = 0; i < costs.size(); ++i) costs[i] *= handicap_of(contest.alternatives[i].steps[0].tactic);
  auto winner = std::ranges::min_element(costs) - costs.begin();
  std::string remark;
  if (costs[winner] * (times[first] < kLongStepUs ? kLeastGain : kLeastGainOfLongStep) > costs[first]) {
    winner = first;
  } else if (!trial.agree(loaded[first], loaded[winner])) {
    remark = "; the fastest was dropped, as its results on random inputs differed from the first's";
    winner = first;
  }
  std::string note = fmt::format("timed alone, it took {:.1f} us{}. The others:", times[winner], remark);
  for (int64_t i = 0; i < std::ssize(times); ++i) {
    if (i != winner) note += fmt::format(" {:.1f} ({})", times[i], contest.alternatives[i].to_string());
  }
  return contest.alternatives[winner].to_string() + "\n" + note;
}

std::optional<Alternative> recall(Cache& cache, const Contest& contest) {
  if (contest.alternatives.size() == 1) return contest.alternatives[0];
  const std::string verdict = cache.find(contest.key).value_or("");
  for (Alternative alternative : contest.alternatives) {
    const std::string head = alternative.to_string() + "\n";
    if (!verdict.starts_with(head)) continue;
    alternative.steps[0].region.notes.push_back(verdict.substr(head.size()));
    return alternative;
  }
  return std::nullopt;
}

void measure_new(const Tuner& tuner, std::span<const Contest> contests, const Sizes& sizes) {
  std::set<std::string> keys;
  std::vector<const Contest*> open;
  std::vector<Step> steps;
  for (const Contest& contest : contests) {
    if (!keys.insert(contest.key).second || recall(tuner.cache, contest)) continue;
    open.push_back(&contest);
    for (const auto& other : contest.alternatives) steps.insert(steps.end(), other.steps.begin(), other.steps.end());
  }
  if (!open.empty()) report_progress(fmt::format("compiling {} candidate kernels", steps.size()));
  // Compiles all candidates in parallel. The back end shares code for as long as someone holds it.
  const auto held = tuner.backend->load(steps);
  for (int number = 0; const Contest* contest : open) {
    report_progress(fmt::format("tuning step {} of {}", ++number, open.size()));
    try {
      tuner.cache.store(contest->key, measure(tuner, *contest, sizes));
    } catch (const OutOfMemory&) {  // NOLINT(bugprone-empty-catch): the cost model's choice needs no memory.
    }
  }
}

}  // namespace

std::vector<Step> Tuner::choose_steps(const Sizes& sizes) const {
  std::vector<Contest> contests;
  for (const std::vector<Decomposition>& decompositions : model.call_regions) {
    const Region& region = decompositions[0][0];
    Contest contest{region, shortlist(decompositions, model.target, sizes)};
    contest.key =
        fmt::format("tuned {} {} on {}: {} {} {}", FUSIBLE_VERSION, model.target.name, measured_on,
                    name_of(operand_of(region).value_or(Operand::kFp32)), region.exact, signature_of(region, sizes));
    for (const Alternative& alternative : contest.alternatives) contest.key += "; " + alternative.to_string();
    contests.push_back(std::move(contest));
  }
  if (backend != nullptr) measure_new(*this, contests, sizes);

  std::vector<Step> steps;
  for (const Contest& contest : contests) {
    const Alternative chosen = recall(cache, contest).value_or(contest.alternatives[0]);
    steps.insert(steps.end(), chosen.steps.begin(), chosen.steps.end());
  }
  return steps;
}

}  // namespace fusible
