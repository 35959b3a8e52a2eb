#include "base/printable.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

namespace fusible {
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

}  // namespace fusible
