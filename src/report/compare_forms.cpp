// A comparison as text and as JSON.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "report/format.h"
#include "report/json.h"
#include "report/rows.h"

namespace fusible {
namespace {

using namespace report;

std::string change(double us) { return (us < 0 ? "-" : "+") + duration(std::abs(us)); }

std::string difference_table(const Comparison& comparison) {
  constexpr std::size_t kMostRows = 25;
  const std::span<const Difference> all = comparison.differences;
  Table table{
      {{"first", true}, {"second", true}, {"change", true}, {"times", true}, {"kind"}, {"step"}, {"layer"}, {"cause"}}};
  for (const Difference& difference : all.first(std::min(all.size(), kMostRows))) {
    const auto time = [&](std::size_t side) {
      return difference.steps.at(side).empty() ? "-" : duration(difference.time_us.at(side));
    };
    const std::size_t repeats = std::max(difference.steps[0].size(), difference.steps[1].size());
    table.rows.push_back({time(0), time(1), change(difference.added_us()),
                          repeats > 1 ? fmt::format("x{}", repeats) : "", difference.kind,
                          difference.name == difference.layer ? "" : difference.name, difference.layer,
                          difference.cause});
  }
  if (all.size() <= kMostRows) return table.to_string();
  double rest_us = 0;
  for (const Difference& difference : all.subspan(kMostRows)) rest_us += difference.added_us();
  return table.to_string() + fmt::format("and {} smaller ones, {} in all\n", all.size() - kMostRows, change(rest_us));
}

std::string group_table(const Comparison& comparison) {
  Table table{{{"first", true}, {"second", true}, {"change", true}, {"spent on"}}};
  const auto add = [&](double first, double second, std::string_view name) {
    table.rows.push_back({duration(first), duration(second), change(second - first), std::string(name)});
  };
  const auto others = total_groups(comparison.sides[1].plan);
  for (std::size_t i = 0; const GroupTotal& group : total_groups(comparison.sides[0].plan)) {
    const GroupTotal& other = others.at(i++);
    if (group.steps + other.steps > 0) add(group.time_us, other.time_us, group.name);
  }
  add(comparison.sides[0].plan.time_us(), comparison.sides[1].plan.time_us(), "all");
  return table.to_string();
}

// Each line plots both times on one logarithmic axis.
std::string sweep_table(const Comparison& comparison) {
  constexpr int kWidth = 48;
  const std::vector<double>& first = comparison.sides[0].swept_us;
  const std::vector<double>& second = comparison.sides[1].swept_us;
  const double least = std::min(std::ranges::min(first), std::ranges::min(second));
  const double range = std::log(std::max(std::ranges::max(first), std::ranges::max(second)) / least);
  const auto place = [&](double us) {
    return std::isnormal(range) ? std::lround(kWidth * std::log(us / least) / range) : 0;
  };
  Table table{{{comparison.sweep.dimension, true}, {"first", true}, {"second", true}, {"time, on a logarithmic axis"}}};
  auto crossing = comparison.crossings.begin();
  for (std::size_t i = 0; const int64_t size : comparison.sweep.sizes) {
    for (; crossing != comparison.crossings.end() && *crossing < static_cast<double>(size); ++crossing) {
      table.rows.push_back({fmt::format("~{:.0f}", *crossing), "", "", "they cross"});
    }
    std::string plot(kWidth + 1, '.');
    plot[place(first[i])] = '1';
    plot[place(second[i])] = place(first[i]) == place(second[i]) ? '=' : '2';
    table.rows.push_back({std::to_string(size), duration(first[i]), duration(second[i]), plot});
    ++i;
  }
  return table.to_string();
}

}  // namespace

Json report::describe(const Comparison& comparison) {
  Json json{{"sentences", comparison.sentences}, {"differences", Json::array()}};
  for (const Difference& difference : comparison.differences) {
    json["differences"].push_back({{"layer", difference.layer},
                                   {"name", difference.name},
                                   {"kind", difference.kind},
                                   {"steps", difference.steps},
                                   {"time_us", difference.time_us},
                                   {"added_us", difference.added_us()},
                                   {"cause", difference.cause}});
  }
  const auto& [first, second] = comparison.sides;
  if (!comparison.sweep.sizes.empty()) {
    json["sweep"] = {{"dimension", comparison.sweep.dimension},
                     {"sizes", comparison.sweep.sizes},
                     {"time_us", std::array{first.swept_us, second.swept_us}},
                     {"crossings", comparison.crossings}};
  }
  json["names"] = std::array{first.name, second.name};
  json["plans"] = Json::array({describe(first.plan), describe(second.plan)});
  return json;
}

std::string to_json(const Comparison& comparison) { return dump(describe(comparison)); }

std::string to_text(const Comparison& comparison) {
  std::string text =
      fmt::format("First:  {}\nSecond: {}\n\n{}\n{}\n", printable(comparison.sides[0].name),
                  printable(comparison.sides[1].name), difference_table(comparison), group_table(comparison));
  if (!comparison.sweep.sizes.empty()) text += sweep_table(comparison) + "\n";
  for (const std::string& sentence : comparison.sentences) text += printable(sentence) + "\n";
  return text;
}

}  // namespace fusible
