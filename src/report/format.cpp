#include "report/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace fusible::report {

std::string quantity(double value, std::string_view unit) {
  constexpr std::array<std::string_view, 6> kPrefixes{"", "k", "M", "G", "T", "P"};
  std::size_t power = 0;
  for (; value >= 999.5 && power + 1 < kPrefixes.size(); ++power) value /= 1000;
  const int decimals = power == 0 ? 0 : static_cast<int>(value < 99.95) + static_cast<int>(value < 9.995);
  return fmt::format("{:.{}f} {}{}", value, decimals, kPrefixes.at(power), unit);
}

std::string duration(double us) {
  if (std::abs(us) < 999.95) return fmt::format("{:.1f} us", us);
  return std::abs(us) < 999'995 ? fmt::format("{:.2f} ms", us / 1e3) : fmt::format("{:.2f} s", us / 1e6);
}

std::string percentage(double part, double whole) {
  return whole > 0 ? fmt::format("{:.1f}%", 100 * part / whole) : "";
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string list_names(std::span<const std::string> names, std::size_t most) {
  std::string text = fmt::format("{}", fmt::join(names.first(std::min(names.size(), most)), ", "));
  if (names.size() > most) text += fmt::format(" and {} more", names.size() - most);
  return text;
}

std::string Table::to_string() const {
  std::vector<std::size_t> shown;
  std::vector<std::size_t> widths(columns.size());
  std::vector<std::vector<std::string>> lines(1);
  for (const Column& column : columns) lines[0].emplace_back(column.title);
  for (const auto& row : rows) std::ranges::transform(row, std::back_inserter(lines.emplace_back()), printable);
  for (std::size_t i = 0; i < columns.size(); ++i) {
    if (std::ranges::any_of(rows, [&](const auto& row) { return !row[i].empty(); })) shown.push_back(i);
    for (const auto& line : lines) widths[i] = std::max(widths[i], std::min(line[i].size(), kWidestColumn));
  }
  std::string text;
  for (const auto& line : lines) {
    for (const std::size_t i : shown) {
      text += columns[i].is_number ? fmt::format("{:>{}}  ", line[i], widths[i])
                                   : fmt::format("{:<{}}  ", line[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace fusible::report
