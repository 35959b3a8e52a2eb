// Times the candidate kernels of each step beside the cost model's prediction, for fitting that model.
#include <fmt/core.h>

#include <set>
#include <string>

#include "compile/constants.h"
#include "compile/devices.h"
#include "compile/trial.h"
#include "onnx/import.h"
#include "onnx/read_model.h"
#include "plan/signature.h"

namespace fusible {
namespace {

std::vector<Alternative> best_of_each_family(std::vector<Alternative> ranked, int count) {
  std::map<std::string, int> seen;
  std::erase_if(ranked, [&](const Alternative& entry) { return ++seen[entry.steps[0].tactic.family] > count; });
  std::erase_if(ranked,
                [limit = 3 * ranked[0].predicted_us](const Alternative& entry) { return entry.predicted_us > limit; });
  return ranked;
}

void time_tactics(const Graph& graph, const Sizes& sizes, const Placing& placing, int count) {
  const LoweredModel model = lower(graph, Precision::kAuto, placing.target);
  const auto backend = open_backend(placing, std::make_shared<Cache>());
  const auto constants = load_constants(model, *backend, sizes);
  std::set<std::string> seen;
  for (const auto& decompositions : model.call_regions) {
    const Region& region = decompositions[0][0];
    const std::string problem = fmt::format("{} {}", kind_of(region), to_string(evaluate(region.domain, sizes)));
    if (!seen.insert(problem).second) continue;
    const auto alternatives = best_of_each_family(rank_alternatives(decompositions, model.target, sizes), count);
    std::vector<Step> steps;
    for (const Alternative& entry : alternatives) steps.insert(steps.end(), entry.steps.begin(), entry.steps.end());
    const auto compiled_at_once = backend->load(steps);
    std::vector<LoadedSteps> loaded;
    for (const Alternative& entry : alternatives) loaded.push_back({entry.steps, backend->load(entry.steps)});
    Trial trial(*backend, model.buffers, addresses_of(constants), region, sizes);
    const std::vector<double> times = trial.time(loaded, alternatives[0].predicted_us);
    fmt::print("{}\n", problem);
    for (std::size_t i = 0; i < times.size(); ++i) {
      fmt::print("{:10.1f} {:10.1f}  {}\n", times[i], alternatives[i].predicted_us, alternatives[i].to_string());
    }
  }
}

}  // namespace
}  // namespace fusible

int main(int count, char** arguments) try {
  using namespace fusible;  // NOLINT(google-build-using-namespace)
  require(count >= 4, "usage: fusible_tactics MODEL.onnx TARGET CANDIDATES_OF_A_FAMILY [DYNAMIC_SIZE...]");
  const Graph graph = onnx::import_model(onnx::read_model(arguments[1]));
  Sizes sizes(graph.symbols.size(), 1);
  for (int i = 4; i < count; ++i) sizes.at(i - 4) = std::stoll(arguments[i]);
  fmt::print("  measured  predicted, in microseconds\n");
  time_tactics(graph, sizes, place("cuda", arguments[2]), std::stoi(arguments[3]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
