// Small integers that share the bytes of a tensor. Both ways go through their single bits.
#include <bit>

#include "onnx/call.h"
#include "ops/formulas.h"
#include "ops/padding.h"

namespace fusible::onnx {
namespace {

// Numbers with `count` digits each, the least significant first, along the last axis.
struct Digits {
  int64_t radix, count;

  Value weights(Builder& b) const {
    return b.map({b.size(radix), b.positions_along({count}, 0)}, [](auto in) { return formulas::power(in[0], in[1]); });
  }

  // The last number's missing digits are zeros.
  Value join(Builder& b, Value digits) const {
    Dims shape = b.shape(digits);
    Dims after(shape.size());
    shape.back() = ceil_div(shape.back(), count);
    after.back() = shape.back() * count - b.shape(digits).back();
    shape.emplace_back(count);
    const Value whole = b.reshape(add_constant_padding(b, digits, Dims(after.size()), after, b.size(0)), shape);
    return b.reduce({whole, weights(b)}, {b.rank(digits)}, false, [](auto in) { return row_sum(in[0] * in[1]); });
  }

  Value split(Builder& b, Value numbers) const {
    Dims shape = b.shape(numbers);
    shape.back() = shape.back() * count;
    const Values inputs{b.unsqueeze(numbers, b.rank(numbers)), weights(b), b.size(radix)};
    return b.reshape(b.map(inputs, [](auto in) { return in[0] / in[1] % in[2]; }), shape);
  }
};

Values repack(const Call& call, bool packs, DType word, DType result) {
  Builder& b = call.builder;
  const int64_t bits = call.integer("bits", 0);
  const Digits group = call.has("bits") ? Digits{int64_t{1} << (bits & 15), 1}
                                        : Digits{call.integer("radix", 0), call.integer("group_size", 0)};
  require(0 <= bits && bits <= 8 && group.radix >= 2 && group.radix <= 256 && group.count > 0,
          "needs bits from 1 to 8, or a radix from 2 to 256 and a group_size");
  require(word == DType::kU8 || word == DType::kU32, "words must be uint8 or uint32, not {}", name_of(word));
  int64_t values = 1;
  for (int64_t i = 0; i < group.count; ++i) values = checked_multiply(values, group.radix);
  const Digits group_bits{2, static_cast<int64_t>(std::bit_width(static_cast<std::uint64_t>(values - 1)))};
  const Digits word_bits{2, 8 * static_cast<int64_t>(size_of(word))};

  const int64_t last = b.rank(call.input(0)) - 1;
  const int64_t axis = normalize_axis(call.integer("axis", -1), last + 1);
  Value x = b.move_axis(b.cast(call.input(0), DType::kI64), axis, last);
  x = packs ? word_bits.join(b, group_bits.split(b, group.join(b, x)))
            : b.slice(group.split(b, group_bits.join(b, word_bits.split(b, x))), last, 0, call.size_number(1, "count"));
  return {b.move_axis(b.cast(x, result), last, axis)};
}

Values pack(const Call& call) {
  const DType word = call.has("output_type") ? to_dtype(call.attribute<int64_t>("output_type")) : DType::kU8;
  return repack(call, /*packs=*/true, word, word);
}

Values unpack(const Call& call) { return repack(call, /*packs=*/false, call.builder.dtype(call.input(0)), DType::kU8); }

}  // namespace

OpTable packing_ops() { return {{"Pack", pack}, {"Unpack", unpack}}; }

}  // namespace fusible::onnx
