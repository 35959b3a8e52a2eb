#include <cstring>

#include "base/hash.h"
#include "engine/file.h"
#include "ops/ops.h"
#include "target.h"

namespace fusible {
namespace {

// Otherwise no changed file would get past the first checks.
std::string with_right_size_and_checksum(std::string_view bytes) {
  constexpr std::size_t kSizeOffset = 16;
  std::string file(bytes);
  const std::uint64_t size = file.size();
  if (size < kSizeOffset + sizeof size + kHashSize) return file;
  std::memcpy(&file[kSizeOffset], &size, sizeof size);
  file.resize(size - kHashSize);
  return file + hash_of(file);
}

}  // namespace

void fuzz(std::string_view bytes) {
  // Inside a file, the graph's text cannot change its length. So some seeds are that text alone.
  static const std::vector<Tensor> kTensors(16, Tensor::allocate(DType::kF32, {3, 3}));
  print_graph(bytes.starts_with("graph")
                  ? parse_graph({std::string(bytes), kTensors})
                  : read_engine_file(write_file("model.engine", with_right_size_and_checksum(bytes))).graph);
}

}  // namespace fusible
