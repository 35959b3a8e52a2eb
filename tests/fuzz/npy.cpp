#include "cli/npy.h"

#include <cstdlib>

#include "target.h"

void fusible::fuzz(std::string_view bytes) {
  const auto read = [rest = bytes](std::span<char> to) mutable {
    if (rest.copy(to.data(), to.size()) != to.size()) std::abort();
    rest.remove_prefix(to.size());
  };
  cli::npy_header(cli::parse_npy(bytes.size(), read));
}
