// A verification as text and as JSON.
#include <fmt/format.h>

#include "report/format.h"
#include "report/json.h"

namespace fusible {
namespace {

using namespace report;

std::string word_for(Check::Finding finding) {
  return std::array{"not checked", "good", "off", "overflow", "nan"}.at(static_cast<std::size_t>(finding));
}

Json describe_checks(std::span<const Check> checks) {
  Json list = Json::array();
  for (const Check& check : checks) {
    list.push_back({{"name", check.name},
                    {"layer", check.layer},
                    {"precision", check.precision},
                    {"sources", check.sources},
                    {"finding", word_for(check.finding)},
                    {"error", check.error},
                    {"largest", check.largest},
                    {"dtype", name_of(check.dtype)},
                    {"is_in_reference", check.is_in_reference}});
  }
  return list;
}

std::string check_table(std::span<const Check> checks, std::string_view title) {
  Table table{{{"#", true}, {"finding"}, {"error", true}, {"largest", true}, {"precision"}, {title}, {"layer"}}};
  for (const Check& check : checks) {
    const bool has_figures = check.finding == Check::Finding::kGood || check.finding == Check::Finding::kOff;
    table.rows.push_back({std::to_string(table.rows.size() + 1), word_for(check.finding),
                          has_figures ? fmt::format("{:.1e}", check.error) : "",
                          has_figures ? fmt::format("{:.3g}", check.largest) : "", check.precision, check.name,
                          check.layer});
  }
  return checks.empty() ? "" : table.to_string() + "\n";
}

}  // namespace

Json report::describe(const Verification& verification) {
  const std::optional<int> first = verification.first_bad_step;
  return {{"passed", verification.passed},
          {"verdict", verification.verdict},
          {"device", verification.device},
          {"tolerance", verification.tolerance},
          {"first_bad_step", first ? Json(*first) : Json()},
          {"outputs", describe_checks(verification.outputs)},
          {"steps", describe_checks(verification.steps)}};
}

std::string to_json(const Verification& verification) { return dump(describe(verification)); }

std::string to_text(const Verification& verification) {
  return fmt::format("Against the reference, on {}\n\n{}{}{}\n", verification.device,
                     check_table(verification.steps, "step"), check_table(verification.outputs, "output"),
                     printable(verification.verdict));
}

}  // namespace fusible
