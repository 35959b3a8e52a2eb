#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "fusible/report.h"

namespace fusible {
namespace {

struct Column {
  std::string_view title;
  bool is_number = false;
};

// The name comes last, so that a long one shifts nothing.
constexpr auto kColumns = std::to_array<Column>({{"#", true},
                                                 {"kind"},
                                                 {"precision"},
                                                 {"work", true},
                                                 {"traffic", true},
                                                 {"predicted", true},
                                                 {"bound"},
                                                 {"step"}});

using Row = std::array<std::string, kColumns.size()>;
using Widths = std::array<std::size_t, kColumns.size()>;

// The JSON form has them all.
constexpr std::size_t kMostNames = 6;

// The length of the UTF-8 character that starts `text`, or 0 for a control character or a stray byte.
std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const unsigned char byte : text.substr(1, length - 1)) {
    if (std::countl_one(byte) != 1) return 0;
    code = code << 6U | (byte & 0x3fU);
  }
  // Less than these is a control character, or has a shorter spelling.
  constexpr std::array<char32_t, 3> kLeast{0xa0, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code >= kLeast.at(length - 2) && code <= 0x10ffff && !is_surrogate ? length : 0;
}

// Names come from the model, and must not be able to drive the terminal.
std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    shown += length > 0 ? text.substr(0, length) : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return shown;
}

// "3.20 GFLOP".
std::string quantity(double value, std::string_view unit) {
  constexpr std::array<std::string_view, 6> kPrefixes{"", "k", "M", "G", "T", "P"};
  std::size_t power = 0;
  for (; value >= 999.5 && power + 1 < kPrefixes.size(); ++power) value /= 1000;
  const int decimals = power == 0 ? 0 : static_cast<int>(value < 99.95) + static_cast<int>(value < 9.995);
  return fmt::format("{:.{}f} {}{}", value, decimals, kPrefixes.at(power), unit);
}

std::string list_names(std::span<const std::string> names) {
  std::string text = fmt::format("{}", fmt::join(names.first(std::min(names.size(), kMostNames)), ", "));
  if (names.size() > kMostNames) text += fmt::format(" and {} more", names.size() - kMostNames);
  return text;
}

std::string summary(const PlanReport& plan) {
  return fmt::format("Plan for {}: {} step{}, {}, {:.1f} us predicted\n{} parameters, {} of weights, {} of workspace\n",
                     printable(plan.target), plan.steps.size(), plan.steps.size() == 1 ? "" : "s",
                     quantity(plan.flops, "FLOP"), plan.predicted_us, plan.parameters,
                     quantity(static_cast<double>(plan.weight_bytes), "B"),
                     quantity(static_cast<double>(plan.workspace_bytes), "B"));
}

std::string format_row(const Row& row, const Widths& widths) {
  std::string line;
  for (std::size_t i = 0; i + 1 < row.size(); ++i) {
    line += kColumns.at(i).is_number ? fmt::format("{:>{}}  ", row.at(i), widths.at(i))
                                     : fmt::format("{:<{}}  ", row.at(i), widths.at(i));
  }
  return printable(line + row.back()) + "\n";
}

std::string table(std::span<const StepReport> steps) {
  std::vector<Row> rows(1);
  std::ranges::transform(kColumns, rows[0].begin(), &Column::title);
  for (const StepReport& step : steps) {
    rows.push_back({std::to_string(rows.size()), step.kind, step.precision, quantity(step.flops, "FLOP"),
                    quantity(step.bytes, "B"), fmt::format("{:.1f} us", step.predicted_us), step.bound, step.name});
  }
  Widths widths{};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), row.at(i).size());
  }
  std::string text = "\n";
  for (const Row& row : rows) text += format_row(row, widths);
  return text;
}

std::string detail_line(std::string_view label, std::string_view value) {
  return value.empty() ? "" : fmt::format("    {:<8}{}\n", label, printable(value));
}

std::string details(const StepReport& step, int number) {
  std::string text = fmt::format("\nStep {}: {}\n", number, printable(step.name));
  text += detail_line("kernel", step.kernel) + detail_line("from", list_names(step.sources));
  for (const std::string& note : step.notes) text += detail_line("note", note);
  return text;
}

}  // namespace

std::string to_text(const PlanReport& plan) {
  std::string text = summary(plan);
  if (!plan.steps.empty()) text += table(plan.steps);
  for (int number = 0; const StepReport& step : plan.steps) text += details(step, ++number);
  if (!plan.removed.empty()) text += "\nRemoved, at no cost:\n";
  for (const Removal& removal : plan.removed) {
    text += fmt::format("    {}: {}\n", printable(removal.reason), printable(list_names(removal.sources)));
  }
  return text;
}

}  // namespace fusible
