#include "kernels/machine_code.h"

#include <cstdlib>
#include <fstream>
#include <regex>
#include <set>

#include "base/error.h"
#include "temporary_folder.h"

namespace fusible {

bool can_disassemble() { return std::filesystem::exists(FUSIBLE_NVDISASM); }

std::vector<std::string> find_early_reads(const std::string& cubin) {
  const TemporaryFolder folder;
  const std::string code = folder.path() / "code";
  std::ofstream(code, std::ios::binary) << cubin;
  const std::string command = fmt::format("'{0}' -c '{1}' > '{1}.txt'", FUSIBLE_NVDISASM, code);
  // NOLINTNEXTLINE(bugprone-command-processor, concurrency-mt-unsafe): the paths are the test's own.
  ensure(std::system(command.c_str()) == 0, "nvdisasm failed");

  static const std::regex multiplies(R"(GMMA\.64x(\d+)x\S+ R(\d+))");
  static const std::regex names_register(R"(\bR(\d+))");
  std::vector<std::string> found;
  std::set<int> in_flight;
  std::ifstream listing(code + ".txt");
  for (std::string line; std::getline(listing, line);) {
    if (std::smatch match; line.find("GMMA") != std::string::npos && std::regex_search(line, match, multiplies)) {
      for (int i = 0; i < std::stoi(match[1]) / 2; ++i) in_flight.insert(std::stoi(match[2]) + i);
    } else if (line.find("DEPBAR.LE gsb0, 0x0") != std::string::npos) {
      in_flight.clear();
    } else if (!in_flight.empty()) {
      for (std::sregex_iterator named(line.begin(), line.end(), names_register), end; named != end; ++named) {
        if (in_flight.contains(std::stoi((*named)[1]))) found.push_back(line);
      }
    }
  }
  return found;
}

}  // namespace fusible
