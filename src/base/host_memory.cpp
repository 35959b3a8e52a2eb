#include "base/host_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace fusible {

std::size_t host_memory_bytes() {
  static const std::size_t kBytes = [] {
    std::size_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    // Past this limit malloc still succeeds, and the process is killed later. Without one, the file says "max".
    if (std::size_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) bytes = std::min(bytes, limit);
    return bytes;
  }();
  return kBytes;
}

}  // namespace fusible
