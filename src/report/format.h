// Numbers, names and tables as text for a terminal.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/printable.h"

namespace fusible::report {

/// "3.20 GFLOP".
std::string quantity(double value, std::string_view unit);
/// "58.0 us" or "7.46 ms".
std::string duration(double us);
/// Empty where there is no whole.
std::string percentage(double part, double whole);
/// "1 step" or "2 steps".
std::string counted(std::int64_t count, std::string_view noun);
/// "a, b and 2 more".
std::string list_names(std::span<const std::string> names, std::size_t most = 6);

/// Aligned columns under their titles. One in which all cells are empty is left out.
struct Table {
  struct Column {
    std::string_view title;
    bool is_number = false;
  };
  /// A longer cell shifts the rest of its own line, and no other.
  static constexpr std::size_t kWidestColumn = 56;

  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows{};

  std::string to_string() const;
};

}  // namespace fusible::report
