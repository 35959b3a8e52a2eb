// Small models that between them reach every kernel family and every feature of one.
#pragma once

#include <functional>
#include <string>

#include "cpu/runner.h"
#include "ops/recurrent_layers.h"

namespace fusible {

struct LayerSpec {
  CellKind kind = CellKind::kLstm;
  int64_t features = 20, hidden = 0, directions = 1, batch = 0, steps = 0;
  DType dtype = DType::kF32;
  bool has_states = false, has_lengths = false, has_peepholes = false, resets_before = false, uses_relu = false;
};

struct ProductSpec {
  int64_t batch = 1, m = 0, n = 0, k = 0;
  DType dtype = DType::kF32;
  bool has_epilogue = true, has_norm = false;
  /// If set, another product of this width and a tanh come first.
  int64_t inner = 0;
  /// Whether the first half of the result gates the second.
  bool is_gated = false;
  /// Whether the sums are only rounded and floored, so that the epilogue starts with no load.
  bool is_floored = false;
};

/// One product for Q, K and V. The heads of Q and K get a norm, and then trade runs of `distance` columns as in a
/// rotary embedding. Another product reads V.
struct HeadsSpec {
  int64_t rows = 0, heads = 0, size = 0, distance = 0;
  DType dtype = DType::kF16;
  bool has_norm = true;
  /// Whether each head's peak is an output too, as a block's scale would be.
  bool has_peaks = false;
};

/// A layer with 4-bit or 8-bit weights, after another that is `inner` wide if that is set. All but INT4 quantize their
/// inputs.
struct QuantizedSpec {
  int64_t m = 0, n = 0, k = 0, inner = 0;
  DType codes = DType::kE2M1, dtype = DType::kBF16;
};

struct GatherSpec {
  int64_t rows = 0, width = 0;
};

/// A residual, a norm and a softmax in one program, and the rows' peaks. `across` reduces the first axis.
struct RowsSpec {
  int64_t rows = 0, columns = 0;
  DType dtype = DType::kF32;
  bool across = false;
};

/// Over packed projections, with two query heads for each key head. The mask hides all keys of one sequence.
struct AttentionSpec {
  int64_t queries = 0, keys = 0, depth = 0, values = 0;
  DType dtype = DType::kF16;
  bool is_causal = false, has_mask = false;
  /// About three times the scores' deviation.
  double gain = 4;
};

/// A padded convolution with a stride, and then a pool that is padded too.
struct ImageSpec {
  int64_t side = 0, channels = 0, filters = 0, groups = 1;
  DType dtype = DType::kF32;
};

/// A convolution of an image whose channels come last. The pads differ by `lopsided` between the two ends of an axis.
struct WindowsSpec {
  int64_t batch = 0;
  Shape places;
  int64_t channels = 0, filters = 0, taps = 3, stride = 1, dilation = 1, pad = 1, lopsided = 0;
  DType dtype = DType::kF32;
};

/// A running sum, the first third in sorted order, and a scatter that adds, with repeated positions.
struct OrderedSpec {
  int64_t rows = 0, columns = 0;
  DType dtype = DType::kF32;
};

/// One program with every opcode that the type has, and a cast to every type.
struct OpcodesSpec {
  DType dtype = DType::kF32;
};

struct ModelSpec {
  std::string name;
  std::variant<LayerSpec, ProductSpec, HeadsSpec, QuantizedSpec, GatherSpec, RowsSpec, AttentionSpec, ImageSpec,
               WindowsSpec, OrderedSpec, OpcodesSpec>
      shape;
  Precision precision = Precision::kAuto;

  friend std::ostream& operator<<(std::ostream& out, const ModelSpec& spec) { return out << spec.name; }
};

/// Adds an OpcodesSpec for each kind of type.
std::vector<ModelSpec> with_opcodes(std::vector<ModelSpec> models);

/// Batch, time and row counts are dynamic, as in an export.
class ModelTest : public cpu::GraphTest {
 protected:
  void build(const ModelSpec& spec);
  Sizes sizes() const;

 private:
  void add(const LayerSpec& spec);
  void add(const ProductSpec& spec);
  void add(const HeadsSpec& spec);
  void add(const QuantizedSpec& spec);
  void add(const GatherSpec& spec);
  void add(const RowsSpec& spec);
  void add(const AttentionSpec& spec);
  void add(const ImageSpec& spec);
  void add(const WindowsSpec& spec);
  void add(const OrderedSpec& spec);
  void add(const OpcodesSpec& spec);
};

}  // namespace fusible
