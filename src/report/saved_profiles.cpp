// Reads fusible's own JSON, and TensorRT's profiles as users export or paste them.
#include <algorithm>
#include <charconv>
#include <iostream>
#include <iterator>
#include <ranges>

#include "base/error.h"
#include "base/file.h"
#include "fusible/profile.h"
#include "report/json.h"
#include "report/tensorrt_names.h"

namespace fusible {
namespace {

using report::Json;
constexpr auto kNowhere = std::string_view::npos;

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

// Gathers the rows of one or more profiles.
class Collector {
 public:
  void start(int64_t runs) {
    finish();
    plan_.runs = runs;
  }

  void add(const std::string& name, double average_ms, double percentage) {
    require(average_ms >= 0, "the layer '{}' has a negative time", name);
    plan_.steps.push_back(report::decode_tensorrt_name(name));
    plan_.steps.back().measured_us = 1e3 * average_ms;
    total_us_ += 1e3 * average_ms;
    percentage_ += percentage;
  }

  // Shares are of the whole run, so what a paste leaves out becomes a row too.
  void finish(std::optional<double> total_ms = {}) {
    if (plan_.steps.empty()) return;
    const auto rows = static_cast<double>(plan_.steps.size());
    // A table rounds each time to 0.1 us and each share to 0.1%.
    const bool is_whole = total_ms ? 1e3 * *total_ms <= 1.01 * total_us_ + 0.05 * (rows + 1)
                                   : percentage_ <= 0 || percentage_ >= 99 - 0.05 * rows;
    plan_.measured_us = is_whole ? total_us_ : total_ms ? 1e3 * *total_ms : total_us_ * 100 / percentage_;
    if (!is_whole) {
      const std::string name = "(layers that the text leaves out)";
      plan_.steps.push_back(
          {.name = name, .kind = "other", .layer = name, .measured_us = *plan_.measured_us - total_us_});
    }
    plans_.push_back(std::exchange(plan_, {.target = plan_.target}));
    total_us_ = percentage_ = 0;
  }

  std::vector<PlanReport> take() && {
    finish();
    return std::move(plans_);
  }

 private:
  std::vector<PlanReport> plans_;
  PlanReport plan_{.target = "tensorrt"};
  double total_us_ = 0, percentage_ = 0;
};

void read_entry(const Json& entry, Collector& collector) {
  if (entry.contains("count")) collector.start(entry.at("count").get<int64_t>());
  if (!entry.contains("averageMs")) return;
  collector.add(std::string(trim(entry.at("name").get<std::string>())), entry.at("averageMs").get<double>(),
                entry.value("percentage", 0.0));
}

// Terminals add colours, and web pages spaces that do not break.
std::string plain_line(std::string_view line) {
  constexpr std::string_view kHardSpace = "\u00a0";
  std::string plain;
  while (!line.empty()) {
    std::size_t length = 1;
    if (line.starts_with("\x1b[")) {
      length = std::min(line.find_first_not_of("0123456789;", 2), line.size() - 1) + 1;
    } else if (line.starts_with(kHardSpace)) {
      plain += ' ';
      length = kHardSpace.size();
    } else {
      plain += line[0] == '\t' ? ' ' : line[0];
    }
    line.remove_prefix(length);
  }
  return plain;
}

// Without the time stamp and level that a log puts in front, and the marks of a quotation.
std::string_view message_of(std::string_view line) {
  constexpr std::string_view kLevel = "[I]";
  const std::size_t level = line.find(kLevel);
  if (level != kNowhere && (level == 0 || line.substr(0, level).ends_with("] ")))
    return trim(line.substr(level + kLevel.size()));
  return trim(line.substr(std::min(line.find_first_not_of("> "), line.size())));
}

// Takes up to four figures off the start or the end of a row. All have a decimal point.
std::vector<double> take_figures(std::string_view& row, bool from_end) {
  std::vector<double> figures;
  while (figures.size() < 4) {
    const std::string_view word = from_end ? row.substr(row.rfind(' ') + 1) : row.substr(0, row.find(' '));
    double figure = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), figure, std::chars_format::fixed);
    if (error != std::errc() || end != word.end() || word.find('.') == kNowhere) break;
    figures.insert(from_end ? figures.begin() : figures.end(), figure);
    row = trim(from_end ? row.substr(0, row.size() - word.size()) : row.substr(word.size()));
  }
  return figures;
}

// The total time, the average, perhaps the median, and the share. Older releases have the layer's name first.
bool read_row(std::string_view row, bool name_is_first, Collector& collector) {
  const std::vector<double> figures = take_figures(row, name_is_first);
  if (figures.size() < 3 || row.empty()) return false;
  // A line of numbers alone, as --dumpOutput prints, is no row.
  if (row.find_first_not_of("0123456789.e+- infa") == kNowhere && row.find_first_of(" .") != kNowhere) return false;
  if (row == "Total") {
    collector.finish(figures[1]);
  } else {
    collector.add(std::string(row), figures[1], figures.back());
  }
  return true;
}

// The JSON objects on a line. One that is spread over several collects in `unfinished`.
void read_objects(std::string_view line, std::string& unfinished, Collector& collector) {
  const bool continues = !unfinished.empty() && (line.starts_with('"') || line.starts_with('}'));
  if (!continues) unfinished.clear();
  unfinished += continues ? line : line.substr(std::min(line.find('{'), line.size()));
  if (line.find('}') == kNowhere || unfinished.empty()) return;
  const std::size_t end = unfinished.rfind('}') + 1;
  const Json entries = Json::parse("[" + unfinished.substr(0, end) + "]", nullptr, /*allow_exceptions=*/false);
  if (!entries.is_array()) return;
  for (const Json& entry : entries) read_entry(entry, collector);
  unfinished.erase(0, unfinished.find('{', end));
}

void read_log(std::string_view text, Collector& collector) {
  constexpr std::string_view kTitle = "=== Profile (";
  bool name_is_first = false;
  std::string unfinished;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string line = plain_line(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
    const std::string_view message = message_of(line);
    if (const std::size_t title = message.find(kTitle); title != kNowhere) {
      int64_t runs = 0;
      std::from_chars(message.begin() + title + kTitle.size(), message.end(), runs);
      collector.start(runs);
    } else if (message.find("Avg.") != kNowhere && message.find("Layer") != kNowhere) {
      collector.finish();
      name_is_first = message.starts_with("Layer");
    } else if (!read_row(message, name_is_first, collector)) {
      read_objects(message, unfinished, collector);
    }
  }
}

std::vector<PlanReport> read_any(std::string_view text) {
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.contains("steps")) return {report::parse_plan(json)};
  Collector collector;
  if (json.is_array()) {
    for (const Json& entry : json) read_entry(entry, collector);
  } else {
    read_log(text, collector);
  }
  std::vector<PlanReport> plans = std::move(collector).take();
  // For the parser's own account of what is wrong.
  if (plans.empty() && json.is_discarded() && text.find("\":") != kNowhere) std::ignore = Json::parse(text);
  return plans;
}

bool is_utf16(std::string_view text) { return text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"); }

// ONNX and engine files have control characters among their first bytes.
bool is_text(std::string_view bytes) {
  const auto is_plain = [](unsigned char byte) { return byte >= ' ' || std::isspace(byte) != 0 || byte == '\x1b'; };
  return !bytes.empty() && (is_utf16(bytes) || std::ranges::all_of(bytes.substr(0, 256), is_plain));
}

}  // namespace

std::vector<PlanReport> parse_profiles(std::string_view text) {
  require(!is_utf16(text), "it is UTF-16 text; save it as UTF-8");
  try {
    std::vector<PlanReport> plans = read_any(text);
    require(!plans.empty(),
            "it is no ONNX file, and holds no profile: neither rows of trtexec's --dumpProfile or --exportProfile, nor "
            "the whole output of `fusible profile --json`");
    return plans;
  } catch (const Json::exception& error) {
    fail("the profile's JSON is damaged, or has a missing or wrong field: {}", error.what());
  }
}

std::vector<PlanReport> read_profiles(const std::filesystem::path& path) {
  if (path == "-") {
    const std::string text(std::istreambuf_iterator<char>(std::cin), {});
    return in_context("standard input", [&] { return parse_profiles(text); });
  }
  const MappedFile file = map_file(path);
  if (!is_text(file.bytes)) return {};
  return in_context(path.string(), [&] { return parse_profiles(file.bytes); });
}

std::optional<PlanReport> read_profile(const std::filesystem::path& path) {
  std::vector<PlanReport> plans = read_profiles(path);
  require(plans.size() <= 1, "{} holds {} profiles; keep one, or give `compare` a file with two", path.string(),
          plans.size());
  return plans.empty() ? std::nullopt : std::optional(std::move(plans[0]));
}

}  // namespace fusible
