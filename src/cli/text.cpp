#include "cli/text.h"

#include <fmt/format.h>

#include <charconv>

namespace fusible::cli {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  if (text.empty()) return parts;
  bool quoted = false;
  std::size_t start = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\'') quoted = !quoted;
    if (text[i] == separator && !quoted) {
      parts.push_back(text.substr(start, i - start));
      start = i + 1;
    }
  }
  parts.push_back(text.substr(start));
  return parts;
}

std::pair<std::string, std::string> split_named(std::string_view text, char separator) {
  const std::size_t quotes = text.starts_with('\'') ? 1 : 0;
  const std::size_t end = quotes > 0 ? text.find(std::string{'\'', separator}, 1) : text.rfind(separator);
  if (end == std::string_view::npos || end == quotes) {
    throw UsageError(fmt::format("expected NAME{}VALUE, got \"{}\"", separator, text));
  }
  return {std::string(text.substr(quotes, end - quotes)), std::string(text.substr(end + quotes + 1))};
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  if (text == "scalar") return shape;
  for (const std::string_view part : split(text, 'x')) {
    std::int64_t size = 0;
    const auto [end, error] = std::from_chars(part.begin(), part.end(), size);
    if (error != std::errc() || end != part.end() || size < 0) {
      throw UsageError(fmt::format("expected a shape such as 32x60x293, got \"{}\"", text));
    }
    shape.push_back(size);
  }
  return shape;
}

std::string format_shape(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::format("{}", fmt::join(shape, "x"));
}

}  // namespace fusible::cli
