#include "report/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace fusible::report {
namespace {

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

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    shown += length > 0 ? text.substr(0, length) : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return shown;
}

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
