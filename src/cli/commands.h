// All commands but trtexec. Results go to standard output, and everything else to standard error.
#pragma once

#include <string>
#include <vector>

#include "fusible/timing.h"

namespace fusible::cli {

/// The command line. Each command uses some of it.
struct Request {
  std::string model;
  std::string device = "auto";
  std::string target;
  std::string precision;
  /// Each is NAME=SHAPE or NAME=LEAST,USUAL,MOST.
  std::vector<std::string> shapes;
  bool json = false;
  bool verbose = false;

  /// Each is NAME=FILE.npy.
  std::vector<std::string> input_files;
  std::string inputs_archive;
  std::string output;
  std::string trace;
  TimingOptions timing;
};

void run_command(const Request& request);
void build_command(const Request& request);
void bench_command(const Request& request);
void explain_command(const Request& request);
void profile_command(const Request& request);

}  // namespace fusible::cli
