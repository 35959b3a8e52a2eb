// explain, profile, compare and verify.
#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/printable.h"
#include "cli/commands.h"
#include "cli/destination.h"
#include "cli/progress.h"
#include "cli/text.h"
#include "fusible/fusible.h"

namespace fusible::cli {
namespace {

void check_destinations(const Request& request) {
  for (const std::string& file : {request.html, request.trace}) {
    for (const std::string& source : {request.model, request.second_model, request.inputs_archive})
      check_destination(file, source);
  }
}

void show(const auto& report, const Request& request) {
  if (!request.html.empty()) write_text(request.html, to_html(report));
  print_result(request.json ? to_json(report) + "\n" : to_text(report));
}

// A plan does not show its inputs' shapes, and one for sizes of 1 is rarely what was meant.
void warn_of_unknown_sizes(const ModelInfo& model, const Options& options) {
  const auto is_dynamic = [](const TensorInfo& input) { return std::ranges::count(input.shape, -1) > 0; };
  const auto input = std::ranges::find_if(model.inputs, is_dynamic);
  if (model.is_engine || !options.shapes.empty() || input == model.inputs.end()) return;
  say(printable(fmt::format("'{}' is {} and there is no --shape, so dynamic sizes that nothing fixes are 1",
                            input->name, input->shape_text)));
}

PlanReport measure(const Request& request) {
  const auto [engine, inputs] = make_engine_and_inputs(request);
  show_progress("measuring");
  return profile(engine, inputs, request.timing);
}

Sweep parse_sweep(const std::string& text) {
  if (text.empty()) return {};
  const auto [dimension, list] = split_named(text, '=');
  Sweep sweep{dimension, {}};
  for (const std::string_view item : split(list, ',')) {
    const bool is_size = !item.empty() && item.find_first_not_of("0123456789") == std::string_view::npos;
    sweep.sizes.push_back(is_size ? parse_shape(item)[0] : 0);
  }
  std::ranges::sort(sweep.sizes);
  sweep.sizes.erase(std::ranges::unique(sweep.sizes).begin(), sweep.sizes.end());
  if (sweep.sizes.size() < 2 || sweep.sizes[0] == 0) {
    throw UsageError(
        fmt::format("--sweep takes two or more positive sizes, as in time=32,64,128, but got \"{}\"", text));
  }
  return sweep;
}

// What `compare` was asked for, as a request for each side.
std::array<Request, 2> split_request(const Request& request) {
  std::array sides{request, request};
  if (!request.second_model.empty()) sides[1].model = request.second_model;
  if (!request.second_shapes.empty()) sides[1].shapes = request.second_shapes;
  for (const auto option : {&Request::device, &Request::target, &Request::precision}) {
    const std::vector<std::string_view> values = split(request.*option, ',');
    if (values.size() > 2) throw UsageError(fmt::format("expected one value or two, got \"{}\"", request.*option));
    if (values.size() < 2) continue;
    sides[0].*option = values[0];
    sides[1].*option = values[1];
  }
  return sides;
}

// By what sets it apart from the other.
std::string name_side(const Request& side, const Request& other) {
  const auto file_name = [](const Request& of) { return std::filesystem::path(of.model).filename().string(); };
  std::string name = side.model != other.model && file_name(side) == file_name(other) ? side.model : file_name(side);
  if (name == "-") name = "standard input";
  if (side.precision != other.precision) name += " in precision " + side.precision;
  if (side.device != other.device) name += " on " + side.device;
  if (side.target != other.target) name += " for " + side.target;
  if (side.model == other.model && side.shapes != other.shapes)
    name += fmt::format(" at {}", fmt::join(side.shapes, " "));
  return name;
}

bool has_input(const ModelInfo& model, const std::string& name) {
  return std::ranges::find(model.inputs, name, &TensorInfo::name) != model.inputs.end();
}

std::array<Contender, 2> make_contenders(const std::array<Request, 2>& sides, const Sweep& sweep) {
  std::array<Contender, 2> contenders;
  std::array<ModelInfo, 2> models;
  std::array options{options_of(sides[0]), options_of(sides[1])};
  for (std::size_t i = 0; i < 2; ++i) {
    contenders[i].name = name_side(sides[i], sides[1 - i]);
    if (std::optional<PlanReport> saved = read_profile(sides[i].model)) {
      contenders[i].plan = std::move(*saved);
    } else {
      models[i] = i == 1 && sides[1].model == sides[0].model ? models[0] : read_model(sides[i], options[i]);
    }
  }
  for (std::size_t i = 0; i < 2; ++i) {
    if (!models[i].model) continue;
    // One list of shapes serves two models whose inputs have different names.
    std::erase_if(options[i].shapes, [&](const auto& shape) {
      return !has_input(models[i], shape.first) && has_input(models[1 - i], shape.first);
    });
    if (i == 0 || sides[1].model != sides[0].model) warn_of_unknown_sizes(models[i], options[i]);
    const bool predicts = sides[i].predicts || (!sides[i].target.empty() && sides[i].device == "auto");
    contenders[i] = make_contender(contenders[i].name, models[i], options[i],
                                   predicts ? std::nullopt : std::optional(sides[i].timing), sweep);
  }
  return contenders;
}

}  // namespace

void explain_command(const Request& request) {
  check_destinations(request);
  const Options options = options_of(request);
  const ModelInfo model = read_model(request, options);
  warn_of_unknown_sizes(model, options);
  show(explain(model, options), request);
}

void profile_command(const Request& request) {
  check_destinations(request);
  const std::optional<PlanReport> saved = read_profile(request.model);
  const PlanReport plan = saved ? *saved : measure(request);
  if (!request.trace.empty()) write_text(request.trace, to_trace(plan));
  show(plan, request);
}

void compare_command(const Request& request) {
  check_destinations(request);
  const Sweep sweep = parse_sweep(request.sweep);
  const std::array<Request, 2> sides = split_request(request);
  if (request.second_model.empty() && name_side(sides[0], sides[1]) == name_side(sides[1], sides[0])) {
    std::vector<PlanReport> saved = read_profiles(request.model);
    if (saved.size() != 2) {
      throw UsageError(
          "compare needs two models, a file with two profiles, or two values of an option, as in --precision "
          "auto,strict");
    }
    return show(compare({"the first profile", std::move(saved[0])}, {"the second profile", std::move(saved[1])}, sweep),
                request);
  }
  auto [first, second] = make_contenders(sides, sweep);
  show(compare(std::move(first), std::move(second), sweep), request);
}

void verify_command(const Request& request) {
  check_destinations(request);
  Request placed = request;
  // With a target and no card that runs it, the CPU rounds as the target does.
  if (request.device == "auto" && !request.target.empty() && !can_run_on_gpu(request.target)) placed.device = "cpu";
  const auto [engine, inputs] = make_engine_and_inputs(placed);
  show_progress("evaluating the reference");
  const Verification verification = verify(engine, inputs, request.tolerance);
  show(verification, request);
  require(verification.passed, "the results differ from the reference's, or are not finite");
}

}  // namespace fusible::cli
