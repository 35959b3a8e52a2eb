// Reading the values of options.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "fusible/tensor.h"

namespace fusible::cli {

/// A wrong call, as opposed to a refused input.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Splits at each separator outside single quotes. Empty text has no parts.
std::vector<std::string_view> split(std::string_view text, char separator);

/// Splits NAME and VALUE at the last separator, or after the name if it is in single quotes, which are dropped.
std::pair<std::string, std::string> split_named(std::string_view text, char separator);

/// Reads "32x60x293". A scalar is "scalar" or nothing.
Shape parse_shape(std::string_view text);
/// Writes what `parse_shape` reads.
std::string format_shape(const Shape& shape);

}  // namespace fusible::cli
