#pragma once

#include <fmt/core.h>

#include <source_location>
#include <string_view>

#include "fusible/error.h"

namespace fusible {

/// Refuses something that the user gave.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail(format, std::forward<Args>(args)...);
}

/// Reports a broken invariant of fusible's own.
[[noreturn]] inline void bug(std::string_view what, std::source_location where = std::source_location::current()) {
  fail("internal error (a bug in fusible): {}, in {}", what, where.function_name());
}

inline void ensure(bool condition, std::string_view what,
                   std::source_location where = std::source_location::current()) {
  if (!condition) bug(what, where);
}

/// Runs `body`, and puts `context` in front of the message of any Error from it, which keeps its type.
template <class Body>
decltype(auto) in_context(std::string_view context, Body&& body) {
  try {
    return body();
  } catch (Error& error) {
    error = Error(fmt::format("{}: {}", context, error.what()));
    throw;
  }
}

}  // namespace fusible
