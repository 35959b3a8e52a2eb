#pragma once

#include <map>
#include <string>

namespace fusible {

/// A kernel family and its settings. It is plain data, so that a tuned choice can be stored.
struct Tactic {
  using Settings = std::map<std::string, int>;
  std::string family;
  Settings settings{};

  int operator[](const std::string& name) const { return settings.at(name); }
  /// "family name=value ...".
  std::string to_string() const {
    std::string text = family;
    for (const auto& [name, value] : settings) text += " " + name + "=" + std::to_string(value);
    return text;
  }
};

}  // namespace fusible
