#include "ir/attributes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>

namespace fusible {
namespace {

template <class T>
T parse_number(std::string_view text, const TextReader& reader) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) reader.refuse("a number");
  return value;
}

std::string to_string(const Instruction& instruction) {
  const std::string_view name = name_of(instruction.opcode);
  const std::string_view dtype = short_name(instruction.dtype);
  if (instruction.opcode == Opcode::kCast) return fmt::format("{} {} v{}", name, dtype, instruction.operands[0]);
  if (!instruction.operands.empty()) return fmt::format("{} v{}", name, fmt::join(instruction.operands, " v"));
  return std::visit([&](auto literal) { return fmt::format("{} {} {}", name, dtype, literal); }, instruction.literal);
}

int read_value(TextReader& reader, std::span<const int> earlier) {
  reader.expect("v");
  const auto number = reader.next<int64_t>();
  if (number < 0 || number >= std::ssize(earlier)) reader.refuse("an earlier value");
  return earlier[number];
}

}  // namespace

void TextWriter::write(bool value) { text += value ? "true" : "false"; }
void TextWriter::write(int64_t value) { text += std::to_string(value); }
void TextWriter::write(DType value) { text += short_name(value); }
void TextWriter::write(const Dim& value) { text += value.to_string(); }
void TextWriter::write(const TensorType& value) { text += value.to_string(); }

void TextWriter::write(const std::string& value) {
  text += '"';
  for (const char letter : value) {
    if (letter == '"' || letter == '\\') text += '\\';
    text += letter;
  }
  text += '"';
}

void TextWriter::write(const Program& value) {
  text += '{';
  for (int number = 0; const Instruction& instruction : value.instructions()) {
    text += fmt::format("v{} = {}; ", number++, to_string(instruction));
  }
  text += fmt::format("yield v{}}}", fmt::join(value.outputs(), " v"));
}

void TextWriter::write(const Tensor& value) {
  text += fmt::format("#{}", tensors.size());
  tensors.push_back(value);
}

void TextReader::skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

bool TextReader::accept(std::string_view token) {
  skip_space();
  if (!rest_.starts_with(token)) return false;
  rest_.remove_prefix(token.size());
  return true;
}

void TextReader::expect(std::string_view token) {
  if (!accept(token)) refuse(fmt::format("'{}'", token));
}

std::string_view TextReader::word() {
  skip_space();
  const auto* end = std::ranges::find_if_not(rest_, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '.' || letter == '+' || letter == '-';
  });
  const std::string_view found(rest_.begin(), end);
  rest_.remove_prefix(found.size());
  return found;
}

void TextReader::refuse(std::string_view wanted) const {
  fail("the graph's text needs {} near '{}'", wanted, rest_.substr(0, std::min<std::size_t>(rest_.find('\n'), 40)));
}

void TextReader::read(bool& value) {
  value = accept("true");
  if (!value) expect("false");
}

void TextReader::read(int64_t& value) { value = parse_number<int64_t>(word(), *this); }

void TextReader::read(DType& value) {
  const auto dtype = find_dtype(word());
  if (!dtype) refuse("an element type");
  value = *dtype;
}

Dim TextReader::read_factor() {
  using enum Dim::Function;
  for (const Dim::Function function : {kFloorDiv, kMin, kMax, kBroadcast}) {
    if (!accept(name_of(function))) continue;
    if (++depth_ > kLongestFormula) refuse("a shallower formula");
    Dims operands;
    list("(", ")", [&] { read(operands.emplace_back()); });
    if (operands.size() != 2) refuse("two operands");
    --depth_;
    return Dim::apply(function, operands[0], operands[1]);
  }
  return accept("s") ? Dim::symbol(parse_number<int>(word(), *this)) : Dim(next<int64_t>());
}

void TextReader::read(Dim& value) {
  value = 0;
  for (bool more = true; more; more = accept("+")) {
    Dim term = read_factor();
    while (accept("*")) term = term * read_factor();
    value = value + term;
  }
}

void TextReader::read(std::string& value) {
  expect("\"");
  value.clear();
  for (std::size_t i = 0; i < rest_.size(); ++i) {
    if (rest_[i] == '"') return rest_.remove_prefix(i + 1);
    if (rest_[i] == '\\' && i + 1 < rest_.size()) ++i;
    value += rest_[i];
  }
  refuse("a closing quote");
}

void TextReader::read(TensorType& value) {
  read(value.dtype);
  read(value.shape);
}

int TextReader::read_instruction(Program& program, std::span<const int> earlier) {
  const auto opcode = find_opcode(word());
  if (!opcode) refuse("an instruction");
  if (*opcode > Opcode::kCast) {
    std::vector<int> operands(arity_of(*opcode));
    for (int& operand : operands) operand = read_value(*this, earlier);
    return program.apply(*opcode, std::move(operands));
  }
  const auto dtype = next<DType>();
  if (*opcode == Opcode::kCast) return program.cast(read_value(*this, earlier), dtype);
  if (*opcode == Opcode::kInput) return program.input(parse_number<std::uint16_t>(word(), *this), dtype);
  return program.constant(is_float(dtype) ? Scalar(parse_number<double>(word(), *this)) : next<int64_t>(), dtype);
}

void TextReader::read(Program& value) {
  value = {};
  std::vector<int> numbers;
  expect("{");
  while (!accept("yield")) {
    expect(fmt::format("v{}", numbers.size()));
    expect("=");
    numbers.push_back(read_instruction(value, numbers));
    expect(";");
  }
  while (!accept("}")) value.add_output(read_value(*this, numbers));
}

void TextReader::read(Tensor& value) {
  expect("#");
  const auto number = next<int64_t>();
  if (number < 0 || number >= std::ssize(tensors_)) refuse("the number of a stored tensor");
  value = tensors_[number];
}

}  // namespace fusible
