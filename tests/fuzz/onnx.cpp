#include "onnx/import.h"
#include "onnx/read_model.h"
#include "target.h"

void fusible::fuzz(std::string_view bytes) {
  [[maybe_unused]] static const auto kExternalData = write_file("weights.bin", std::string(256, '\1'));
  onnx::import_model(onnx::read_model(write_file("model.onnx", bytes)));
}
