#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "cli/text.h"
#include "cli/trtexec.h"

namespace fusible::cli {
namespace {

struct IgnoredFlags {
  /// Separated by spaces.
  std::string_view names;
  std::string_view reason;
};

constexpr IgnoredFlags kIgnoredFlags[] = {
    {"useCudaGraph noCudaGraph", "fusible chooses by itself how to launch"},
    {"useSpinWait noSpinWait", "the CUDA driver chooses how to wait"},
    {"stronglyTyped explicitBatch", "fusible always takes types and shapes from the model"},
    {"int8 fp8 int4 calib", "a quantized model runs as it is, and there is no calibration"},
    {"precisionConstraints layerPrecisions layerOutputTypes", "precision is set for the whole model"},
    {"inputIOFormats outputIOFormats directIO", "inputs and outputs have the model's types, in row-major order"},
    {"memPoolSize workspace allocationStrategy", "fusible takes the memory that its plan needs"},
    {"timingCacheFile noBuilderCache noCompilationCache", "tuned choices are cached in FUSIBLE_CACHE_DIR"},
    {"versionCompatible hardwareCompatibilityLevel excludeLeanRuntime",
     "a fusible engine loads on other GPUs and later releases"},
    {"plugins staticPlugins dynamicPlugins useDLACore allowGPUFallback refit safe", "it is a feature of TensorRT"},
    {"infStreams streams threads exposeDMA sleepTime idleTime useManagedMemory",
     "runs follow each other in one stream, in device memory"},
    {"separateProfileRun", "the profile always comes from a run of its own"},
    {"calibProfile minShapesCalib optShapesCalib maxShapesCalib", "fusible does not calibrate"},
    {"profile useProfile dumpOptimizationProfile", "an engine has one range of shapes, and runs outside it too"},
    {"builderOptimizationLevel avgTiming minTiming tacticSources sparsity maxAuxStreams maxTactics "
     "tilingOptimizationLevel l2LimitForTiling decomposableAttentions distributiveIndependence preview "
     "persistentCacheRatio errorOnTimingCacheMiss "
     "monitorMemory tempdir tempfileControls remoteAutoTuningConfig setBuildRoute helpBuildRoute tuneBuildRoutes "
     "tuneBuildRouteFile "
     "tuningCacheFile tuningResultFile tuningSearch tuningTimeOut saveAllEngines continue dryRun dumpKernelText "
     "cpuOnly",
     "it steers TensorRT's builder"},
    {"vc runtimePlatform useRuntime leanDLLPath getPlanVersionOnly asyncFileReader serialized timeDeserialize",
     "a fusible engine is no TensorRT plan"},
    {"stripWeights stripAllWeights weightless allowWeightStreaming weightStreamingBudget refitFromOnnx dumpRefit "
     "timeRefit",
     "an engine holds all its weights"},
    {"pi pluginInstanceNorm safetyPlugins setPluginsToSerialize ignoreParsedPluginLibs enablePluginOverride",
     "fusible has no plugins"},
    {"layerDeviceTypes adjustForDLA buildDLAStandalone reportCapabilityDLA uint8AsymmetricQuantizationDLA consistency "
     "restricted std",
     "fusible has no DLA and no safety runtime"},
    {"markDebug markUnfusedTensorsAsDebugTensors saveDebugTensors saveAllDebugTensors",
     "`fusible verify` checks the result of each step"},
    {"dumpRawBindingsToFile", "--exportOutput writes the outputs"},
};

void add_build_flags(CLI::App& app, TrtexecRequest& request) {
  CLI::Option* onnx = app.add_option("--onnx", request.onnx, "The ONNX file to build");
  app.add_option("--loadEngine", request.load_engine, "A fusible engine to load")->excludes(onnx);
  app.add_option("--saveEngine", request.save_engine, "Where to save the fusible engine");
  CLI::Option* least = app.add_option("--minShapes", request.min_shapes, "Such as input:1x60x293,'x:0':1");
  CLI::Option* usual = app.add_option("--optShapes", request.opt_shapes, "The shapes to tune for");
  CLI::Option* most = app.add_option("--maxShapes", request.max_shapes, "Larger shapes run too, but may compile first");
  least->needs(usual, most);
  most->needs(least, usual);
  app.add_option("--device", request.device, "A GPU's number, or cpu, cuda or auto");
  app.add_option("--target", request.target, "Whose kernels to use, such as rtx4090");
  app.add_flag("--noTF32", request.no_tf32, "Precision \"strict\"");
  app.add_flag("--fp16,--bf16,--best", request.lower_precision, "Precision \"fast\"");
  app.add_flag("--skipInference,--buildOnly", request.skip_inference, "Only build");
}

void add_run_flags(CLI::App& app, TrtexecRequest& request) {
  TimingOptions& timing = request.timing;
  app.add_option("--shapes", request.shapes, "The shapes to run; by default those of --optShapes");
  app.add_option("--iterations", timing.least_runs, "At least this many runs (10)")->check(CLI::NonNegativeNumber);
  app.add_option("--duration", timing.least_seconds, "At least this many seconds (3)")->check(CLI::NonNegativeNumber);
  app.add_option("--warmUp", timing.warm_up_ms, "Milliseconds before measuring (200)")->check(CLI::NonNegativeNumber);
  app.add_flag("--includeDataTransfers,!--noDataTransfers", timing.transfers, "Copy to and from the GPU in each run");
}

void add_report_flags(CLI::App& app, TrtexecRequest& request) {
  app.add_option("--avgRuns", request.average_runs, "Runs in each average (10)")->check(CLI::PositiveNumber);
  app.add_option("--percentile", request.percentiles, "(90,95,99)")->delimiter(',')->check(CLI::Range(0.0, 100.0));
  app.add_flag("-v,--verbose", request.verbose, "Show progress");
  app.add_flag("--dumpLayerInfo", request.dump_layer_info, "Print the steps");
  app.add_option("--exportLayerInfo", request.export_layer_info, "Write the steps as JSON");
  app.add_option("--profilingVerbosity", request.profiling_verbosity, "With detailed, those two give more than names")
      ->check(CLI::IsMember({"layer_names_only", "detailed", "none"}));
  app.add_flag("--dumpProfile", request.dump_profile, "Print each step's time");
  app.add_option("--exportProfile", request.export_profile, "Write each step's time as JSON");
  app.add_flag("--dumpOutput", request.dump_output, "Print the last run's outputs");
  app.add_option("--exportOutput", request.export_output, "Write the last run's outputs as JSON");
  app.add_option("--exportTimes", request.export_times, "Write each run's times as JSON");
}

void add_reference_flags(CLI::App& app, AccuracyCheck& check) {
  const auto add_repeated = [&](const std::string& name, const std::string& help) {
    return app.add_option(name, help)->type_name("TEXT")->expected(1)->take_all();
  };
  add_repeated("--loadInputs", "Files of raw bytes, as NAME:FILE,...; other inputs are random");
  add_repeated("--loadRefOutputs", "The outputs that those inputs should give, in the same form");
  add_repeated("--refPair", "A number for the --loadInputs and --loadRefOutputs after it, to check several")
      ->check(CLI::TypeValidator<int>());
  app.add_option("--accuracyThreshold", check.threshold, "The loss from which an output fails")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--accuracyAlgorithm", check.algorithm, "The loss; l0 is the share of elements that are off (l0)")
      ->check(CLI::IsMember({"l0", "l1", "l2", "lInf", "cos"}));
  app.add_option("--atol", check.absolute_tolerance, "For l0 (1e-5)")->check(CLI::NonNegativeNumber);
  app.add_option("--rtol", check.relative_tolerance, "For l0 (1e-5)")->check(CLI::NonNegativeNumber);
}

/// Files belong to the --refPair before them.
std::map<int, ReferencePair> gather_pairs(const CLI::App& app) {
  std::map<int, ReferencePair> pairs;
  std::map<const CLI::Option*, std::size_t> seen;
  for (int number = 0; const CLI::Option* option : app.parse_order()) {
    const std::string flag = option->get_name();
    if (flag != "--refPair" && flag != "--loadInputs" && flag != "--loadRefOutputs") continue;
    const std::string& value = option->results().at(seen[option]++);
    if (flag == "--refPair") {
      pairs.try_emplace(number = std::stoi(value));
      continue;
    }
    std::string& files = flag == "--loadInputs" ? pairs[number].inputs : pairs[number].outputs;
    if (!files.empty()) throw UsageError(flag + " is given twice; list all files in one, or use --refPair");
    files = value;
  }
  if (pairs.empty()) pairs.try_emplace(0);
  return pairs;
}

// A check that was asked for must not pass by checking nothing.
void check_reference_flags(const CLI::App& app, TrtexecRequest& request) {
  const auto has = [&](const char* flag) { return app.count(flag) > 0; };
  if (!has("--loadRefOutputs") && !has("--refPair")) {
    for (const char* flag : {"--accuracyThreshold", "--accuracyAlgorithm", "--atol", "--rtol"}) {
      if (has(flag)) request.ignored.push_back(fmt::format("{} has no effect: there is no --loadRefOutputs", flag));
    }
    return;
  }
  for (const auto& [number, pair] : request.pairs) {
    if (!pair.inputs.empty() && !pair.outputs.empty()) continue;
    throw UsageError(has("--refPair") ? fmt::format("--refPair={} needs --loadInputs and --loadRefOutputs", number)
                                      : "--loadRefOutputs needs files, and --loadInputs");
  }
  if (request.accuracy.threshold <= 0) throw UsageError("--loadRefOutputs needs a positive --accuracyThreshold");
  if (request.skip_inference) throw UsageError("--loadRefOutputs cannot be checked with --skipInference");
  if (request.accuracy.algorithm != "l0" && (has("--atol") || has("--rtol")))
    throw UsageError("--atol and --rtol are only for --accuracyAlgorithm=l0");
}

/// Takes --name or --name=value.
std::string explain_ignored(std::string_view argument) {
  const std::string_view flag = argument.substr(0, argument.find('='));
  for (const auto& [names, reason] : kIgnoredFlags) {
    if (flag.starts_with("--") && std::ranges::count(split(names, ' '), flag.substr(2)) > 0) {
      return fmt::format("{} has no effect: {}", flag, reason);
    }
  }
  throw UsageError(fmt::format("Unknown option: {}", argument));
}

}  // namespace

std::optional<TrtexecRequest> parse_trtexec(std::vector<std::string> arguments) {
  TrtexecRequest request;
  CLI::App app(
      "Builds and times an engine from trtexec's flags. Those that mean nothing here are accepted, and say so.",
      "fusible trtexec");
  app.allow_extras();
  add_build_flags(app, request);
  add_run_flags(app, request);
  add_report_flags(app, request);
  add_reference_flags(app, request.accuracy);
  try {
    std::ranges::reverse(arguments);  // As CLI11 takes them.
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  for (const std::string& argument : app.remaining()) request.ignored.push_back(explain_ignored(argument));
  if (request.onnx.empty() && request.load_engine.empty()) throw UsageError("--onnx or --loadEngine is required");
  request.pairs = gather_pairs(app);
  check_reference_flags(app, request);
  return request;
}

}  // namespace fusible::cli
