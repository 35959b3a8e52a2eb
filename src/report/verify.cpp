#include "fusible/verify.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <future>

#include "base/scalar.h"
#include "compile/describe.h"
#include "engine/state.h"
#include "fusible/timing.h"
#include "kernels/work.h"
#include "ops/reference.h"
#include "report/stepper.h"

namespace fusible {
namespace {

using Finding = Check::Finding;

// Each is several times what a deep model gathers from such roundings.
double tolerance_of(const Region& region) {
  const auto divides_by_scale = [](const Instruction& instruction) {
    return instruction.opcode == Opcode::kDivideByScale;
  };
  const auto stores = [&](DType dtype) {
    return std::ranges::any_of(region.stores,
                               [&](const Access& store) { return store.dtype == dtype && store.scale == 1; });
  };
  const Operand operand = operand_of(region).value_or(Operand::kFp32);
  // A last bit before a quantization moves some values by a whole step.
  if (operand == Operand::kFp8 || std::ranges::any_of(region.program.instructions(), divides_by_scale)) return 0.1;
  if (operand == Operand::kBf16 || stores(DType::kBF16)) return 4e-2;
  if (stores(DType::kF16) && region.as<anchor::PackRows>() == nullptr) return 1e-2;
  return operand == Operand::kFp32 ? 1e-4 : 5e-3;
}

double element_of(const Tensor& tensor, int64_t i) {
  return to_double(convert(read_element(tensor, i), tensor.dtype, DType::kF64));
}

// Adds a tensor to the check, which keeps the worst.
void judge(const Tensor& result, DType stored_as, const Tensor& reference, double tolerance, Check& check) {
  const auto find = [&](Finding finding, bool is_in_reference = false) {
    if (finding == check.finding) check.is_in_reference |= is_in_reference;
    if (finding > check.finding)
      std::tie(check.finding, check.is_in_reference, check.dtype) = std::tuple(finding, is_in_reference, stored_as);
  };
  // Wide enough for the square of any double.
  long double squared_error = 0;
  long double squared_size = 0;
  double differing = 0;
  for (int64_t i = 0, count = result.count(); i < count; ++i) {
    const double got = element_of(result, i);
    const double wanted = element_of(reference, i);
    if (std::isfinite(wanted)) check.largest = std::max(check.largest, std::abs(wanted));
    if (std::isnan(got)) {
      find(Finding::kNan, !std::isfinite(wanted));
    } else if (std::isinf(got) && (got != wanted || got > 0)) {  // Masks and logarithms are meant to give -infinity.
      find(Finding::kOverflow, !std::isfinite(wanted));
    } else if (std::isfinite(wanted)) {
      squared_error += (static_cast<long double>(got) - wanted) * (got - wanted);
      differing += got != wanted ? 1 : 0;
      squared_size += static_cast<long double>(wanted) * wanted;
    } else if (got != wanted) {
      find(Finding::kOff);
    }
  }
  auto error = static_cast<double>(std::sqrt(squared_size > 0 ? squared_error / squared_size : squared_error));
  // An index that a near tie has changed is no nearer to the right one than any other.
  if (!is_float(stored_as) && differing > 0) error = std::min(error, differing / static_cast<double>(result.count()));
  check.error = std::max(check.error, error);
  find(error > tolerance ? Finding::kOff : Finding::kGood);
}

// The engine keeps pace with the reference, so that neither holds more than its live values.
void check_steps(report::Stepper& stepper, const Graph& fused, std::span<const Tensor> inputs, Verification& report) {
  std::map<int, std::size_t> last_steps;  // By node.
  for (std::size_t step = 0; step < stepper.steps().size(); ++step) {
    for (const Value value : stepper.values_of(step)) last_steps[value.node] = step;
  }
  struct Waiting {
    std::size_t step;
    report::Stepper::Result result;
  };
  std::multimap<int, Waiting> waiting;
  evaluate_graph(fused, inputs, [&](int node, std::span<const Tensor> reference) {
    while (last_steps.contains(node) && stepper.steps_done() <= last_steps[node]) {
      const std::size_t step = stepper.steps_done();
      for (const auto& result : stepper.run_next()) waiting.emplace(result.value.node, Waiting{step, result});
    }
    for (auto found = waiting.find(node); found != waiting.end(); found = waiting.find(node)) {
      const auto& [step, result] = found->second;
      judge(result.elements, result.stored_as, reference[result.value.index], report.tolerance, report.steps[step]);
      waiting.erase(found);
    }
  });
}

std::string say_trouble(const Check& check) {
  if (check.finding == Finding::kOff && check.error == 0) return "is finite where the reference is not";
  if (check.finding == Finding::kOff) return fmt::format("is off by {:.1e}", check.error);
  const std::string trouble =
      check.finding == Finding::kNan ? "yields NaN" : fmt::format("overflows {}", name_of(check.dtype));
  return trouble +
         (check.is_in_reference ? ", where the reference is not finite either" : ", where the reference is finite");
}

void conclude(Verification& report) {
  const Check& worst = *std::ranges::max_element(
      report.outputs, {}, [](const Check& check) { return std::pair(check.finding, check.error); });
  report.passed = !worst.is_bad();
  if (report.passed) {
    report.verdict = fmt::format("Passed: the outputs are within {:.1e} of the reference, and {:.1e} is allowed.",
                                 worst.error, report.tolerance);
    return;
  }
  report.verdict = fmt::format("Failed: the output '{}' {}.", worst.name, say_trouble(worst));
  const auto first_at_least = [&](Finding finding) {
    return std::ranges::find_if(report.steps, [&](const Check& step) { return step.finding >= finding; });
  };
  // A NaN or an infinity comes from the first of either, and not from an error before it.
  auto first = first_at_least(std::min(worst.finding, Finding::kOverflow));
  if (first == report.steps.end()) first = first_at_least(Finding::kOff);
  if (first == report.steps.end()) {
    report.verdict +=
        " No step that could be checked shows it. A rewrite that drops a rounding can do this; the precision strict "
        "has none.";
    return;
  }
  report.first_bad_step = first - report.steps.begin();
  report.verdict += fmt::format(" The first step to go wrong is number {} ({}). It {}.", *report.first_bad_step + 1,
                                label_of({.name = first->name, .layer = first->layer}), say_trouble(*first));
}

void add_steps(const SegmentCall& call, const Origins& origins, bool has_tolerance, Verification& report) {
  CompiledModel& model = *call.engine.state().compiled;
  const std::vector<Tensor> arguments = order_inputs(call.engine.inputs(), call.inputs);
  NamedShapes shapes;
  for (const auto& [name, input] : call.inputs) shapes[name] = input.shape;
  report::Stepper stepper(model, arguments, solve_sizes(model.graph(), call.engine.complete_shapes(shapes)));
  for (const Step& step : stepper.steps()) {
    if (!has_tolerance) report.tolerance = std::max(report.tolerance, tolerance_of(step.region));
  }
  Verification part{.tolerance = report.tolerance};
  for (const StepReport& step : finish_plan(call.engine.plan(shapes), {}, origins).steps) {
    part.steps.push_back({step.name, step.layer, step.precision, step.sources});
  }
  check_steps(stepper, model.lowered().fused_graph, arguments, part);
  report.steps.insert(report.steps.end(), part.steps.begin(), part.steps.end());
}

}  // namespace

bool can_run_on_gpu(std::string_view target) {
  try {
    place("cuda", target);
    return true;
  } catch (const Error&) {
    return false;
  }
}

Verification verify(const Engine& engine, const NamedTensors& inputs, std::optional<double> tolerance) {
  require(tolerance.value_or(0) >= 0, "the tolerance must not be negative");
  NamedTensors on_host = inputs;
  for (auto& [name, input] : on_host) {
    if (input.device != Device{}) input = copy_to_host(backend_of(engine), input, nullptr);
  }
  const NamedTensors outputs = engine.run(inputs);
  // The outputs are judged by the graph as it was imported, so that the passes are judged too.
  auto expected = std::async(std::launch::async,
                             [&] { return evaluate_graph(graph_of(engine), order_inputs(engine.inputs(), on_host)); });

  Verification report{.device = name_of(engine.device()), .tolerance = tolerance.value_or(tolerance_of({}))};
  const std::string& target = engine.state().settings.target;
  if (engine.device() == Device{} && !target.empty() && target != "cpu") report.device += ", rounding as on " + target;
  for (const SegmentCall& call : trace_segments(engine, on_host))
    add_steps(call, engine.state().settings.origins, tolerance.has_value(), report);
  for (const Tensor& reference : expected.get()) {
    const std::string& name = engine.outputs()[report.outputs.size()].name;
    const Tensor& output = outputs.at(name);
    Check& check = report.outputs.emplace_back(Check{.name = name, .finding = Check::Finding::kOff, .error = 1});
    if (output.shape == reference.shape) judge(output, reference.dtype, reference, report.tolerance, check = {name});
  }
  conclude(report);
  return report;
}

}  // namespace fusible
