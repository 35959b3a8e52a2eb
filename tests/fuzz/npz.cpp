#include "cli/npy.h"
#include "target.h"

void fusible::fuzz(std::string_view bytes) {
  cli::read_npz(write_file("arrays.npz", bytes), [](const std::string&, const Tensor&) {});
}
