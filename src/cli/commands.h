// All commands but trtexec. Results go to standard output, and everything else to standard error.
#pragma once

#include "cli/request.h"

namespace fusible::cli {

void run_command(const Request& request);
void build_command(const Request& request);
void bench_command(const Request& request);
void doctor_command(const Request& request);

void explain_command(const Request& request);
void profile_command(const Request& request);
void compare_command(const Request& request);
void verify_command(const Request& request);

}  // namespace fusible::cli
