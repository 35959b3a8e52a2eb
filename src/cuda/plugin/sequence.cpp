// Runs launches one by one at first, and as a CUDA graph once they are used again.
#include <nvtx3/nvToolsExt.h>

#include <algorithm>

#include "cuda/plugin/launch.h"

namespace fusible::cuda {
namespace {

/// Gives Nsight the step's name, while profiling.
class NamedRange {
 public:
  NamedRange(const Probe* probe, int launch) : is_open_(probe != nullptr) {
    if (is_open_) nvtxRangePushA(probe->names[launch].c_str());
  }
  NamedRange(const NamedRange&) = delete;
  NamedRange& operator=(const NamedRange&) = delete;
  ~NamedRange() {
    if (is_open_) nvtxRangePop();
  }

 private:
  bool is_open_;
};

class LaunchSequence final : public Sequence {
 public:
  LaunchSequence(std::vector<std::unique_ptr<Launch>> launches, Signals signals, const Executable* marker, int device)
      : owned_(std::move(launches)), signals_(std::move(signals)), device_(device) {
    for (int i = 0; i < std::ssize(owned_); ++i) {
      auto& launch = dynamic_cast<DeviceLaunch&>(*owned_[i]);
      if (launch.is_empty()) continue;
      entries_.push_back({&launch, i});
      if (marker == nullptr || launch.as_node()) continue;
      entries_.push_back({&dynamic_cast<DeviceLaunch&>(*markers_.emplace_back(marker->bind({}))), i});
    }
    suits_graph_ = entries_.size() > 1 &&
                   std::ranges::all_of(entries_, [](Entry& entry) { return entry.launch->as_node().has_value(); });
  }

  void enqueue(std::span<const Addresses> addresses, Stream stream) override {
    const DeviceScope scope(device_);
    for (Entry& entry : entries_) {
      if (entry.aimed_at == addresses[entry.index]) continue;
      entry.launch->aim(addresses[entry.index], signals_, entry.index + 1);
      entry.aimed_at = addresses[entry.index];
      if (!executable_) continue;
      const KernelNode node = entry.as_node();
      check(cudaGraphExecKernelNodeSetParams(executable_.get(), entry.node, &node.parameters), "to update a graph");
    }
    if (suits_graph_ && has_run_ && !is_capturing(stream)) {
      if (!executable_) build_graph();
      check(cudaGraphLaunch(executable_.get(), static_cast<cudaStream_t>(stream)), "to launch a graph");
    } else {
      for (const Entry& entry : entries_) {
        const NamedRange range(signals_.probe.get(), entry.index);
        entry.launch->start(static_cast<cudaStream_t>(stream));
      }
    }
    has_run_ = true;
  }

 private:
  struct Entry {
    DeviceLaunch* launch;
    int index;
    Addresses aimed_at{};
    cudaGraphNode_t node = nullptr;

    KernelNode as_node() const { return launch->as_node().value(); }
  };

  // Node by node: a capture would fail whenever another thread synchronised the device.
  void build_graph() {
    constexpr std::string_view kDoing = "to build a graph";
    cudaGraph_t graph = nullptr;
    check(cudaGraphCreate(&graph, 0), kDoing);
    graph_ = own(graph, cudaGraphDestroy, device_);
    for (const Entry* previous = nullptr; Entry& entry : entries_) {
      const NamedRange range(signals_.probe.get(), entry.index);
      const KernelNode node = entry.as_node();
      check(cudaGraphAddKernelNode(&entry.node, graph, nullptr, 0, &node.parameters), kDoing);
      for (const cudaLaunchAttribute& attribute : node.attributes) {
        check(cudaGraphKernelNodeSetAttribute(entry.node, attribute.id, &attribute.val), kDoing);
      }
      cudaGraphEdgeData edge{};
      if (node.overlaps)
        edge = {.from_port = cudaGraphKernelNodePortProgrammatic, .type = cudaGraphDependencyTypeProgrammatic};
      if (previous != nullptr) check(cudaGraphAddDependencies(graph, &previous->node, &entry.node, &edge, 1), kDoing);
      previous = &entry;
    }
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph, 0), kDoing);
    executable_ = own(executable, cudaGraphExecDestroy, device_);
  }

  std::vector<std::unique_ptr<Launch>> owned_, markers_;
  Signals signals_;
  int device_;
  std::vector<Entry> entries_;
  bool suits_graph_ = false, has_run_ = false;
  std::shared_ptr<CUgraph_st> graph_;
  std::shared_ptr<CUgraphExec_st> executable_;
};

}  // namespace

std::unique_ptr<Sequence> make_sequence(std::vector<std::unique_ptr<Launch>> launches, Signals signals,
                                        const Executable* marker, int device) {
  return std::make_unique<LaunchSequence>(std::move(launches), std::move(signals), marker, device);
}

}  // namespace fusible::cuda
