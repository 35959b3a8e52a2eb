// The text of attribute values. An op lists its attributes once, and gets printing, parsing and equality from it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/program.h"
#include "ir/type.h"

namespace fusible {

class TextWriter {
 public:
  void write(bool value);
  void write(int64_t value);
  void write(DType value);
  void write(const Dim& value);
  void write(const std::string& value);
  void write(const TensorType& value);
  void write(const Program& value);
  /// Writes `#N`, and keeps the tensor as number N of `tensors`.
  void write(const Tensor& value);

  template <class T>
  void write(const std::vector<T>& values) {
    text += '[';
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (i > 0) text += ", ";
      write(values[i]);
    }
    text += ']';
  }

  template <class T>
  void operator()(std::string_view name, const T& value) {
    text.append(" ").append(name).append("=");
    write(value);
  }

  std::string text;
  std::vector<Tensor> tensors;
};

/// Reads what a TextWriter wrote. White space is free.
class TextReader {
 public:
  TextReader(std::string_view text, std::span<const Tensor> tensors) : rest_(text), tensors_(tensors) {}

  void read(bool& value);
  void read(int64_t& value);
  void read(DType& value);
  void read(Dim& value);
  void read(std::string& value);
  void read(TensorType& value);
  void read(Program& value);
  void read(Tensor& value);

  template <class T>
  void read(std::vector<T>& values) {
    values.clear();
    list("[", "]", [&] { read(values.emplace_back()); });
  }

  template <class T>
  void operator()(std::string_view name, T& value) {
    expect(name);
    expect("=");
    read(value);
  }

  template <class T>
  T next() {
    T value{};
    read(value);
    return value;
  }

  /// Calls `item` for each of the comma-separated items between the brackets.
  template <class Item>
  void list(std::string_view open, std::string_view close, Item&& item) {
    expect(open);
    for (bool first = true; !accept(close); first = false) {
      if (!first) expect(",");
      item();
    }
  }

  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// A run of letters, digits and `_.+-`.
  std::string_view word();
  [[noreturn]] void refuse(std::string_view wanted) const;

 private:
  void skip_space();
  Dim read_factor();
  int read_instruction(Program& program, std::span<const int> earlier);

  std::string_view rest_;
  std::span<const Tensor> tensors_;
  int depth_ = 0;
};

}  // namespace fusible
