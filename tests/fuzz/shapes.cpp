#include <cstdlib>

#include "cli/text.h"
#include "target.h"

// As in --minShapes=ids:1x128,'a:0':2 and in --shape ids=1x128,8x128,64x128.
void fusible::fuzz(std::string_view bytes) try {
  const auto read = [](std::string_view text) {
    const Shape shape = cli::parse_shape(text);
    if (cli::parse_shape(cli::format_shape(shape)) != shape) std::abort();
  };
  if (bytes.find('=') == std::string_view::npos) {
    for (const std::string_view item : cli::split(bytes, ',')) read(cli::split_named(item, ':').second);
  } else {
    const std::string range = cli::split_named(bytes, '=').second;
    for (const std::string_view shape : cli::split(range, ',')) read(shape);
  }
} catch (const cli::UsageError&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
}
