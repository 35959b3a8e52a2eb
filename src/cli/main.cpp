#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <new>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "cli/text.h"
#include "cli/trtexec.h"

namespace fusible::cli {
namespace {

enum ExitStatus { kSuccess = 0, kRefused = 1, kWrongCall = 2 };

template <class Body, class Report>
ExitStatus status_of(const Body& body, const Report& report) {
  try {
    body();
    require(std::fflush(stdout) == 0, "cannot write to standard output");
    return kSuccess;
  } catch (const UsageError& error) {
    report(error.what());
    return kWrongCall;
  } catch (const std::bad_alloc&) {
    report("out of host memory");
  } catch (const std::exception& error) {
    report(error.what());
  }
  return kRefused;
}

// Gives what is wrong, as CLI11 wants it. compare takes two.
std::string check_precisions(const std::string& names) {
  try {
    std::ranges::for_each(split(names, ','), parse_precision);
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& summary, Request& request,
                      void (*body)(const Request&)) {
  CLI::App& command = *app.add_subcommand(name, summary)->callback([&request, body] { body(request); });
  command.add_option("MODEL", request.model, "An ONNX file or an engine file")->required();
  command.add_option("--device", request.device, "auto (the GPU if there is one), cpu, cuda or cuda:N");
  command.add_option("--target", request.target, "Whose kernels to plan, such as h100, a100 or rtx4090");
  command.add_option("--precision", request.precision, "How much rounding is allowed")
      ->check(CLI::Validator(check_precisions, "auto|strict|fast|fp8"));
  command.add_option("--shape", request.shapes, "NAME=32x60x293, or NAME=LEAST,USUAL,MOST")->allow_extra_args(false);
  command.add_flag("--json", request.json, "Print the result as JSON");
  command.add_flag("-v,--verbose", request.verbose, "Show progress even when not on a terminal");
  return command;
}

void add_input_options(CLI::App& command, Request& request) {
  CLI::Option* files = command.add_option("--input", request.input_files, "NAME=FILE.npy")->allow_extra_args(false);
  command.add_option("--inputs", request.inputs_archive, "FILE.npz; with neither, inputs are random")->excludes(files);
}

void add_timing_options(CLI::App& command, TimingOptions& timing) {
  command.add_option("--seconds", timing.least_seconds, "Measure at least this long (1)")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--runs", timing.least_runs, "Measure at least this many runs (10)")->check(CLI::PositiveNumber);
}

void add_compare_options(CLI::App& command, Request& request) {
  command.add_option("SECOND", request.second_model,
                     "Another; or give --precision, --target or --device two values, as A,B");
  command.add_option("--second-shape", request.second_shapes, "As --shape, for the second alone")
      ->allow_extra_args(false);
  command.add_option("--sweep", request.sweep,
                     "A dynamic size and its values: time=32,64,128, or INPUT:AXIS=32,64,128");
  command.add_flag("--predict", request.predicts, "Predict times, as with --target, and measure nothing");
}

void add_report_commands(CLI::App& app, Request& request) {
  CLI::App& explain =
      add_command(app, "explain", "Show the plan; with --target, this needs no GPU", request, explain_command);
  CLI::App& profile =
      add_command(app, "profile", "Measure each step, or show a profile of TensorRT's", request, profile_command);
  CLI::App& compare =
      add_command(app, "compare", "Say why one of two models or settings is slower", request, compare_command);
  CLI::App& verify = add_command(app, "verify", "Check against the reference, and name the first step that is off",
                                 request, verify_command);
  for (CLI::App* command : {&explain, &profile, &compare, &verify}) {
    command->add_option("--html", request.html, "Also write the result as one web page");
  }
  for (CLI::App* command : {&profile, &verify}) add_input_options(*command, request);
  for (CLI::App* command : {&profile, &compare}) {
    command->get_option("MODEL")->description("An ONNX file, an engine file, or a saved profile; - is standard input");
    add_timing_options(*command, request.timing);
  }
  profile.add_option("--trace", request.trace, "Also write a trace for Perfetto");
  add_compare_options(compare, request);
  verify
      .add_option("--tolerance", request.tolerance,
                  "The largest relative L2 error; by default it follows from the types")
      ->check(CLI::NonNegativeNumber);
}

void run_main_commands(int argc, char** argv) {
  Request request;
  CLI::App app("Compiles an ONNX model into an engine, and runs it on an NVIDIA GPU or the CPU.", "fusible");
  app.set_version_flag("--version", fmt::format("fusible {}", version()));
  app.require_subcommand(0, 1);

  CLI::App& run = add_command(app, "run", "Run a model once", request, run_command);
  add_input_options(run, request);
  run.add_option("-o,--output", request.output, "Write the outputs to FILE.npz");
  CLI::App& build = add_command(app, "build", "Build and save an engine", request, build_command);
  build.add_option("-o,--output", request.output, "The engine file")->required();
  CLI::App& bench = add_command(app, "bench", "Measure latency and throughput", request, bench_command);
  add_input_options(bench, request);
  add_timing_options(bench, request.timing);
  bench.add_flag("--transfers", request.timing.transfers, "Also copy to and from the GPU in each run");
  add_report_commands(app, request);
  app.add_subcommand("doctor", "Say what fusible finds here, and how to get what is missing")
      ->callback([&] { doctor_command(request); })
      ->add_flag("--json", request.json, "Print the result as JSON");
  app.add_subcommand("trtexec", "Build and measure with trtexec's own flags");

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    throw UsageError(fmt::format("{} (see --help)", error.what()));
  }
}

ExitStatus run_trtexec(const std::vector<std::string>& arguments) {
  const auto mark = [&](std::string_view state) {
    fmt::print("&&&& {} fusible.trtexec [fusible v{}] # fusible trtexec {}\n", state, version(),
               fmt::join(arguments, " "));
    std::fflush(stdout);
  };
  const auto body = [&] {
    const std::optional<TrtexecRequest> request = parse_trtexec(arguments);
    if (!request) return;
    mark("RUNNING");
    trtexec_command(*request);
    mark("PASSED");
  };
  return status_of(body, [&](std::string_view message) {
    log_error(message);
    mark("FAILED");
  });
}

}  // namespace
}  // namespace fusible::cli

int main(int argc, char** argv) {
  namespace cli = fusible::cli;
  if (argc > 1 && std::string_view(argv[1]) == "trtexec") return cli::run_trtexec({argv + 2, argv + argc});
  return cli::status_of([&] { cli::run_main_commands(argc, argv); },
                        [](std::string_view message) {
                          cli::end_progress();
                          cli::say(fmt::format("error: {}", message));
                        });
}
