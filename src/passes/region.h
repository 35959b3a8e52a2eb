// Fused regions: a graph after its layout ops have become views of buffers. Both back ends run these.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "ir/program.h"
#include "ir/view.h"
#include "ops/ordered.h"
#include "ops/recurrence.h"
#include "ops/windows.h"

namespace fusible {

struct Buffer {
  enum class Role : std::uint8_t {
    kInput,      // The caller's input number `index`.
    kOutput,     // The caller's output number `index`.
    kSource,     // The host tensor `source`.
    kDerived,    // Computed from sources alone, once.
    kTemporary,  // Part of a context's arena.
  };
  Role role = Role::kTemporary;
  DType dtype = DType::kF32;
  Dim elements = 0;
  int index = 0;
  Tensor source{};
  /// The values of the fused graph that steps store here, and where each lies.
  std::vector<std::pair<Value, View>> contents{};

  bool is_constant() const { return role == Role::kSource || role == Role::kDerived; }
};

/// A tensor in a buffer.
struct Access {
  int buffer = -1;
  View view{};
  /// The buffer's type. Loads and stores convert between it and the type that a program works in.
  DType dtype = DType::kF32;
  /// The buffer holds each value times this power of two. It is 1 unless operands are rounded as on a GPU.
  double scale = 1;
  /// Whether the buffer is the same in every call. The view may still depend on dynamic sizes.
  bool is_constant = false;
  /// No finite value is larger than this in magnitude.
  double bound = std::numeric_limits<double>::infinity();
  /// If not 0, this is a store that an anchor::Fp4Product with so many blocks in a row will read. The view is dense,
  /// but codes lie two to a byte, and scales in the library's tiles.
  int64_t fp4_blocks = 0;
  /// A product's load or store may cover only some of its columns: as many as the view has, from this one.
  int64_t first_column = 0;

  Access through(View other) const {
    Access access = *this;
    access.view = std::move(other);
    return access;
  }
};

/// What the operands of a product are rounded to. Programs get the sums as float32. kFp8 is E4M3.
enum class Operand : std::uint8_t { kFp32, kTf32, kFp16, kBf16, kFp8, kInt8 };

/// "fp32", "tf32", "fp16", "bf16", "fp8" or "int8".
std::string_view name_of(Operand operand);
DType storage_of(Operand operand);

/// What a region computes before its program runs. Each says what it expects of the region's fields.
namespace anchor {

/// Nothing: the program's inputs are the loads.
struct None {};

/// An int64 for each element of a one-axis domain: `values[i]`, or i where there are none.
struct Integers {
  Dims values;
};

/// Operands: the data and the indices, both over the domain. An element is the data's, `index` steps of `stride`
/// further on. A negative index counts from `size`; one out of range is clamped, and reported.
struct Gather {
  Dim size, stride;
};

/// Operands: the data and the fill, both over the domain. An element is the data's where it is inside on every padded
/// axis, and the data must not be read elsewhere.
struct Pad {
  /// Element number i of the domain, in row-major order, is inside where 0 <= i / inner % extent - before < size.
  struct Axis {
    Dim inner, extent, before, size;
  };
  std::vector<Axis> axes;
};

// These three have no program. Their operands and their store are the op's inputs and result, with the axes before
// the last merged into one, and the domain is the result's.
using Accumulate = ops::Accumulate;
using Sort = ops::Sort;
/// A position out of range is skipped, and reported.
using Scatter = ops::Scatter;

/// Domain [batch, M, N]. Operands: a[batch, M, K] and b[batch, N, K]. An element is their float32 sum over K.
struct Product {
  Operand operand = Operand::kFp32;
  /// Whether its program was split off for a library's sake, which a generated kernel would gain nothing from.
  bool is_for_library = false;
  /// Whether all of K may be summed in the FP8 cores, which keep about 14 bits.
  bool may_sum_loosely = false;
};

/// For GPUs: two products, with a result between them that never reaches memory. Domain [1, M, N].
/// Operands: a[1, M, K], the second product's b[1, N, F], the first's b[1, F, K], and then the loads of `between`,
/// which are views over [1, M, F]. An element is the second product's float32 sum.
struct Chain {
  /// Input 0 is the first product's sum, and input i is operand 2 + i.
  Program between{};
  /// What its one output is multiplied by before it is rounded to an operand.
  double scale = 1;
  Operand operand = Operand::kFp16;

  static constexpr int kInnerWeights = 2, kFirstLoad = 3;
};

/// For GPUs: a product whose weights stay in 4 bits. Domain [1, M, N]. Operands: a[1, M, K], and what PackCodes stores.
struct PackedProduct {
  Operand operand = Operand::kFp16;
  DType codes = DType::kE2M1;
};

/// For GPUs, at load. Domain [N, K]. Operands: the codes of weights and their scales, both over the domain.
struct PackCodes {
  Operand operand = Operand::kFp16;
};

/// For GPUs with FP4 tensor cores: the library's product, which has no program. Domain [1, M, N].
/// Operands: the codes and the scales of a, those of b, and then a bias and 1 / the result's global scale, where it has
/// them. It stores activation(factor * sum + bias), or the codes and scales of that.
struct Fp4Product {
  enum class Activation : std::uint8_t { kNone, kRelu };
  double factor = 1;
  bool has_bias = false;
  Activation activation = Activation::kNone;
};

/// Domain [batch, heads, queries, value size]. An element is the float32 sum over keys of softmax(scores) * v.
///
/// Operands: q[batch, heads, queries, depth], k[batch, heads, keys, depth], v[batch, heads, keys, value size], and then
/// the loads of `score`, which are views of any type over [batch, heads, queries, keys]. Depth and value size are
/// static, from 1 to `kLargestHead`. Any axis may have several factors: grouped heads are an inner one of stride 0.
///
/// On a GPU q, k and v all have the storage type of `operand`, which the probabilities are rounded to as well. Their
/// last axes are contiguous, and their queries and keys have at most one factor. Their offsets and all other strides
/// are multiples of 16 bytes, and not negative. What lies past the end of a row may be anything, NaN included.
/// A kernel reads them as they are stored: `score` and the region's program undo any `Access::scale`.
struct Attention {
  /// Input 0 is the float32 sum of q * k over the depth, and input i is operand 2 + i. The one float32 output goes into
  /// the softmax. It may be -infinity or the lowest float32. There is no row reduction.
  Program score{};
  /// If set, query i sees key j only where j <= i + *causal. The other keys have a score of -infinity.
  std::optional<Dim> causal{};
  /// What a query gives whose scores are all -infinity: zeros, or else NaN. With no keys at all it gives zeros.
  bool zeroes_masked_rows = false;
  Operand operand = Operand::kFp32;

  static constexpr int kFirstScoreLoad = 3;
  static constexpr int64_t kLargestHead = 256;
};

/// Operands and stores are the op's inputs and results, in their shapes; there is no program.
/// A store whose buffer is -1 is not wanted. A length outside [0, T] is clamped, and reported.
/// On a GPU the weights are packed. Where `state_scale` is not 1, a last operand f32[D, G, H] undoes their rows'
/// scales.
struct Recurrence {
  ops::Recurrence op;
  bool has_lengths = false;
  Operand operand = Operand::kFp32;
  /// With fp16 operands in a float32 model, the power of two that brings their bound to 2^15. Otherwise 1.
  double state_scale = 1;
  /// Whether the scale must also cover the initial state, which has no proven bound, and whether it must go on
  /// doing so after the first step.
  bool scales_initial_state = false, initial_state_lingers = false;
};

/// For GPUs. Domain [rows, K]; operand 0 is rounded into store 0, whose rows are aligned and padded with zeros.
/// With a store 1, f32[rows], each row is first scaled by a power of two, and its inverse goes there.
struct PackRows {
  Operand operand = Operand::kFp32;
};

}  // namespace anchor

using Anchor =
    std::variant<anchor::None, anchor::Integers, anchor::Gather, anchor::Product, anchor::Chain, anchor::Attention,
                 anchor::Recurrence, anchor::PackRows, anchor::PackedProduct, anchor::PackCodes, anchor::Fp4Product,
                 anchor::Pad, anchor::Accumulate, anchor::Sort, anchor::Scatter>;

/// An image whose windows are the rows of a product's operand 0, which starts where the image does. That operand's
/// strides ignore the pads, so only a kernel that knows the image can read it.
struct WindowedImage {
  ops::Windows windows;
  /// [batch, places..., channels]. It is dense, but that places are `pitch` apart.
  Dims shape;
  int64_t pitch = 0;
  /// The zeros around each axis of places.
  Shape before, after;
};

struct Region {
  Anchor anchor{};
  Dims domain{};
  /// What the anchor reads.
  std::vector<Access> operands{};
  /// Runs on each element of the domain. Its inputs are the anchor's element, if there is one, and then the loads.
  ///
  /// A row program (`Program::reduces_rows`) has the anchor None or Gather, and the domain [rows, columns]. A store
  /// whose columns have the stride 0 gets a value that is the same along the row (`Program::find_row_constants`, given
  /// the loads whose columns have the stride 0). It is written once for each row, even if there are no columns.
  /// The number of columns is never a static 1.
  Program program{};
  /// Views over the domain. There is a store for each output of the program, and two may get the same value.
  std::vector<Access> loads{}, stores{};
  /// Whether functions such as tanh must be accurate to float32's last bits.
  bool exact = false;
  /// Whether it sums over the windows of a convolution. Only reports ask.
  bool convolves = false;
  /// Only on a GPU.
  std::optional<WindowedImage> image{};

  std::vector<std::string> sources{}, notes{};

  /// On a GPU a product or a chain may have a row program too. Each run of this many columns is then a row to it.
  /// With the anchor None or Gather, that holds for the program's last phase alone, which quantizes blocks.
  int64_t row_length = 0;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&anchor);
  }
  /// The program's input number of load 0.
  int first_load_input() const { return as<anchor::None>() != nullptr ? 0 : 1; }
  /// Operands, then loads, then stores: the order in which a kernel gets their addresses.
  std::vector<const Access*> accesses() const;
  /// Whether it reads constants alone, and so runs once, at load.
  bool runs_at_load() const;
  /// Those that it does not have yet.
  void add_sources(const std::vector<std::string>& names);
  /// Operands, then loads.
  std::vector<const Access*> reads() const;
};

/// A model as regions over buffers, for any sizes.
struct FusedModel {
  std::vector<Buffer> buffers;
  /// In the order in which they run.
  std::vector<Region> regions;

  /// A new buffer that holds `shape` row-major, with rows `row_pitch` apart where that is given.
  Access allocate(Buffer::Role role, DType dtype, const Dims& shape, const std::optional<Dim>& row_pitch = {});
};

/// The pitch at which rows start on 16 bytes, as tensor cores' loads need. It is the same for all types of 16 bits or
/// more.
inline Dim aligned_pitch(const Dim& row_size, DType dtype = DType::kF16) {
  const int64_t unit = size_of(dtype) == 1 ? 16 : 8;
  return ceil_div(row_size, unit) * unit;
}

}  // namespace fusible
