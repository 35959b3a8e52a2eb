#include "compile/devices.h"

#include <charconv>
#include <optional>

#include "cpu/backend.h"
#include "cuda/plugin.h"
#include "kernels/family.h"
#include "plan/targets.h"

namespace fusible {
namespace {

// Nothing for "auto".
std::optional<Device> parse_device(std::string_view text) {
  if (text == "auto") return std::nullopt;
  if (text == "cpu") return Device{};
  Device device{Device::Kind::kCuda};
  if (text == "cuda") return device;
  constexpr std::string_view kPrefix = "cuda:";
  if (text.starts_with(kPrefix)) {
    const auto [end, error] = std::from_chars(&text[kPrefix.size() - 1] + 1, &text.back() + 1, device.index);
    if (error == std::errc() && end == &text.back() + 1 && device.index >= 0) return device;
  }
  fail("there is no device '{}'; the devices are auto, cpu, cuda and cuda:N", text);
}

Placing place_on_gpu(Device device, std::string_view target, std::string_view preferred_target) {
  const Card card = cuda::plugin().describe(device.index);
  const Target own = own_target(card);
  if (target.empty() && !preferred_target.empty() && preferred_target != "cpu" &&
      can_run(card, find_target(preferred_target))) {
    target = preferred_target;
  }
  return {device, target.empty() || target == own.name ? own : fit_to(card, find_target(target)), own.name};
}

}  // namespace

Placing place(std::string_view device, std::string_view target, std::string_view preferred_target) {
  std::optional<Device> chosen = parse_device(device);
  if (!target.empty()) {
    const auto kind = find_target(target).is_gpu() ? Device::Kind::kCuda : Device::Kind::kCpu;
    if (chosen == Device{} && kind == Device::Kind::kCuda) return {.target = find_target("cpu"), .rounds_as_gpu = true};
    require(!chosen || chosen->kind == kind, "the target {} cannot run on the device {}", target, device);
    if (!chosen) chosen = Device{kind};
  }
  Placing cpu{Device{}, find_target("cpu")};
  if (chosen == Device{}) return cpu;
  try {
    return place_on_gpu(chosen.value_or(Device{Device::Kind::kCuda}), target, preferred_target);
  } catch (const Error& error) {
    if (chosen) fail("cannot use {}: {}", name_of(*chosen), error.what());
    cpu.why_not_gpu = error.what();
    return cpu;
  }
}

std::shared_ptr<Backend> open_backend(const Placing& placing, std::shared_ptr<Cache> cache) {
  if (!placing.target.is_gpu()) return cpu::make_backend();
  const auto generate = [target = placing.target](const Step& step) {
    return family_of(step.tactic).build(step.region, target, step.tactic);
  };
  return cuda::plugin().make_backend(placing.device.index, generate, std::move(cache));
}

}  // namespace fusible
