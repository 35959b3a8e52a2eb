// Reading protobuf fields by number, with protozero. The numbers are those of onnx.proto.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/integers.h"

namespace fusible::onnx {

/// The field that a message is at. Each `read` takes it only if its number and wire type match, and says if it did.
class Field {
 public:
  /// Calls `take(field)` for each field of a message, and skips those for which it returns false.
  template <class Take>
  static void for_each(std::string_view message, Take&& take) {
    for (Field field(message); field.reader_.next();) {
      if (!take(field)) field.reader_.skip();
    }
  }

  /// Takes an int64, a float, a double, or the bytes of a string or a message.
  template <class T>
  bool read(std::uint32_t number, T& value) {
    if (!is(number, wire_type_of<T>())) return false;
    value = next<T>();
    return true;
  }

  /// Appends to a repeated field, packed or not.
  template <class T>
  bool read(std::uint32_t number, std::vector<T>& values) {
    if (is(number, wire_type_of<T>())) {
      values.push_back(next<T>());
      return true;
    }
    if (!is(number, Wire::length_delimited)) return false;
    if constexpr (std::is_same_v<T, int64_t>) append(reader_.get_packed_int64(), values);
    if constexpr (std::is_same_v<T, float>) append(reader_.get_packed_float(), values);
    if constexpr (std::is_same_v<T, double>) append(reader_.get_packed_double(), values);
    return true;
  }

  /// Calls `use` with the bytes of a message.
  template <class Use>
  bool message(std::uint32_t number, Use&& use) {
    std::string_view bytes;
    if (!read(number, bytes)) return false;
    use(bytes);
    return true;
  }

  /// Calls `take` for each field of a message, as `for_each` does.
  template <class Take>
  bool enter(std::uint32_t number, Take&& take) {
    return message(number, [&](std::string_view bytes) { for_each(bytes, take); });
  }

 private:
  using Wire = protozero::pbf_wire_type;

  explicit Field(std::string_view message) : reader_(message.data(), message.size()) {}

  bool is(std::uint32_t number, Wire wire) const { return reader_.tag() == number && reader_.wire_type() == wire; }

  template <class T>
  static constexpr Wire wire_type_of() {
    if (std::is_same_v<T, std::string_view>) return Wire::length_delimited;
    if (std::is_same_v<T, int64_t>) return Wire::varint;
    return std::is_same_v<T, float> ? Wire::fixed32 : Wire::fixed64;
  }

  template <class T>
  T next() {
    if constexpr (std::is_same_v<T, int64_t>) {
      return reader_.get_int64();
    } else if constexpr (std::is_same_v<T, float>) {
      return reader_.get_float();
    } else if constexpr (std::is_same_v<T, double>) {
      return reader_.get_double();
    } else {
      const protozero::data_view bytes = reader_.get_view();
      return {bytes.data(), bytes.size()};
    }
  }

  template <class Range, class T>
  static void append(const Range& packed, std::vector<T>& values) {
    for (const T value : packed) values.push_back(value);
  }

  protozero::pbf_reader reader_;
};

}  // namespace fusible::onnx
