// Runs the file that lstm.py exports: first in one call, then as a server would, with buffers kept on the device.
#include <fusible/fusible.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <vector>

namespace {

fusible::Tensor make_input(const fusible::Shape& shape) {
  fusible::Tensor input = fusible::Tensor::allocate(fusible::DType::kF32, shape);
  std::generate_n(input.as<float>(), input.count(), [angle = 0.0F]() mutable { return std::sin(angle += 0.1F); });
  return input;
}

/// The model's first output, on the host.
fusible::Tensor run_with_own_buffers(const fusible::Engine& engine, const fusible::Tensor& host_input) {
  const fusible::Tensor input = engine.allocate(host_input.dtype, host_input.shape);
  fusible::Context context = engine.context();
  std::vector<fusible::Tensor> outputs;
  std::vector<void*> addresses;
  for (const fusible::Shape& shape : context.prepare({&input.shape, 1})) {
    outputs.push_back(engine.allocate(engine.outputs()[outputs.size()].dtype, shape));
    addresses.push_back(outputs.back().data);
  }
  fusible::Tensor result = fusible::Tensor::allocate(outputs[0].dtype, outputs[0].shape);

  // A server repeats these four lines. Each takes a cudaStream_t as its last argument.
  engine.copy(host_input, input);
  context.enqueue({&input.data, 1}, addresses);
  engine.copy(outputs[0], result);
  context.synchronize();
  return result;
}

}  // namespace

int main(int argc, char** argv) try {
  const fusible::Shape shape{32, 60, 293};
  const fusible::Engine engine =
      fusible::compile(argc > 1 ? argv[1] : "pyannet_lstm.onnx", {.shapes = {{"input", {{1, 60, 293}, shape, shape}}}});
  const fusible::Tensor input = make_input(shape);

  const fusible::Tensor first = engine.run({{"input", input}}).at("output");
  const fusible::Tensor second = run_with_own_buffers(engine, input);

  const bool same = std::equal(first.as<float>(), first.as<float>() + first.count(), second.as<float>());
  std::cout << "On " << engine.device_name() << ", the two ways " << (same ? "agree" : "differ") << ".\n";
  return same ? 0 : 1;
} catch (const fusible::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
