// A plugin execution provider. It takes and gives tensors on the host, and so registers for ONNX Runtime's CPU device.
#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "onnxruntime/partition.h"

namespace fusible::ort {
namespace {

constexpr const char* kName = "FusibleExecutionProvider";
// ONNX Runtime puts this in front of the provider's options, among those of the session.
constexpr std::string_view kOptionPrefix = "ep.fusibleexecutionprovider.";

template <class Body>
OrtStatus* status_of(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::Status(fmt::format("fusible: {}", error.what()).c_str(), ORT_EP_FAIL).release();
  }
}

/// What stands for a part in a session. Threads may share it.
struct FusedNode : OrtNodeComputeInfo {
  FusedNode(Engine compiled, const Part& part) : OrtNodeComputeInfo{ORT_API_VERSION}, engine(std::move(compiled)) {
    for (const Ort::ConstValueInfo& value : part.inputs) inputs.push_back(value.GetName());
    for (const Ort::ConstValueInfo& value : part.outputs) outputs.push_back(value.GetName());
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* call) {
      return status_of([&] { static_cast<FusedNode*>(self)->run(Ort::KernelContext(call)); });
    };
  }

  void run(const Ort::KernelContext& call) const {
    NamedTensors arguments;
    for (std::size_t i = 0; i < inputs.size(); ++i) arguments[inputs[i]] = borrow(call.GetInput(i));
    const NamedTensors results = engine.run(arguments);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& result = results.at(outputs[i]);
      void* target = call.GetOutput(i, result.shape).GetTensorMutableRawData();
      std::copy_n(result.as<const char>(), result.bytes(), static_cast<char*>(target));
    }
  }

  Engine engine;
  std::vector<std::string> inputs, outputs;
};

Options read_options(const Ort::ConstSessionOptions& session, const OrtLogger* logger) {
  const auto log = [logger](OrtLoggingLevel level) {
    return [logger, level](std::string_view line) {
      Ort::Logger(logger).LogMessage(level, "fusible", 0, kName, std::string(line).c_str());
    };
  };
  Options options{.progress = log(ORT_LOGGING_LEVEL_INFO), .warn = log(ORT_LOGGING_LEVEL_WARNING)};
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (!key.starts_with(kOptionPrefix)) continue;
    const std::string name = key.substr(kOptionPrefix.size());
    if (name == "precision") {
      options.precision = parse_precision(value);
    } else {
      require(name == "device" || name == "target",
              "there is no option '{}'; the options are device, precision and target", name);
      (name == "device" ? options.device : options.target) = value;
    }
  }
  return options;
}

/// One for each session.
struct Provider : OrtEp {
  explicit Provider(Options given) : OrtEp{ORT_API_VERSION}, options(std::move(given)) {
    GetName = [](const OrtEp*) noexcept { return kName; };
    GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
      return status_of([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), support); });
    };
    Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** nodes, std::size_t count,
                 OrtNodeComputeInfo** fused, OrtNode** /*context_nodes*/) noexcept {
      return status_of([&] {
        for (std::size_t i = 0; i < count; ++i) {
          fused[i] = static_cast<Provider*>(self)->build(Ort::ConstGraph(graphs[i]), Ort::ConstNode(nodes[i]));
        }
      });
    };
    // They go with the provider, also after a build that failed half way.
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo**, std::size_t) noexcept {};
  }

  void claim(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* support) const {
    // The body of an If or a Loop goes with its node.
    if (graph.GetParentNode() != nullptr) return;
    const OrtNodeFusionOptions fusion{ORT_API_VERSION, /*drop_constant_initializers=*/true};
    for (const Part& part : partition(graph, options.warn)) {
      const std::vector<const OrtNode*> nodes(part.nodes.begin(), part.nodes.end());
      Ort::ThrowOnError(
          Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(), nodes.size(), &fusion));
    }
  }

  FusedNode* build(const Ort::ConstGraph& graph, const Ort::ConstNode& node) {
    const Part part{graph.GetNodes(), node.GetInputs(), node.GetOutputs()};
    const Engine engine = compile(import_part(graph, part, options), options);
    return built.emplace_back(std::make_unique<FusedNode>(engine, part)).get();
  }

  Options options;
  std::vector<std::unique_ptr<FusedNode>> built;
};

struct Factory : OrtEpFactory {
  Factory() : OrtEpFactory{ORT_API_VERSION} {
    GetName = [](const OrtEpFactory*) noexcept { return kName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "fusible"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return FUSIBLE_VERSION; };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices, std::size_t count,
                             OrtEpDevice** ours, std::size_t room, std::size_t* taken) noexcept -> OrtStatus* {
      const auto* const* cpu = std::find_if(devices, devices + count, [](const OrtHardwareDevice* device) {
        return Ort::ConstHardwareDevice(device).Type() == OrtHardwareDeviceType_CPU;
      });
      *taken = cpu != devices + count && room > 0 ? 1 : 0;
      return *taken > 0 ? Ort::GetEpApi().CreateEpDevice(self, *cpu, nullptr, nullptr, ours) : nullptr;
    };
    CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, std::size_t,
                  const OrtSessionOptions* session, const OrtLogger* logger, OrtEp** provider) noexcept {
      return status_of([&] {
        *provider = std::make_unique<Provider>(read_options(Ort::ConstSessionOptions(session), logger)).release();
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      *transfer = nullptr;
      return nullptr;
    };
  }
};

}  // namespace
}  // namespace fusible::ort

extern "C" FUSIBLE_API OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* host,
                                                    const OrtLogger* /*logger*/, OrtEpFactory** factories,
                                                    std::size_t room, std::size_t* count) {
  const OrtApi* api = host->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    const std::string cause = fmt::format("fusible needs ONNX Runtime 1.{} or later", ORT_API_VERSION);
    return host->GetApi(1)->CreateStatus(ORT_EP_FAIL, cause.c_str());
  }
  Ort::InitApi(api);
  *count = std::min<std::size_t>(room, 1);
  if (room > 0) factories[0] = new fusible::ort::Factory();
  return nullptr;
}

extern "C" FUSIBLE_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<fusible::ort::Factory*>(factory);
  return nullptr;
}
