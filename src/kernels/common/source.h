// Writes the source of a kernel: constants, sizes, views and programs, around the .cuh files that do the work.
// No text of the user's gets into it.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "kernels/family.h"

namespace fusible {

/// What a program computes with for elements of this type.
std::string_view value_type(DType dtype);

/// A kernel that only notes when it ends. In a profile it follows each library call, whose kernels cannot.
GeneratedKernel make_marker();

class Source {
 public:
  /// It starts with the files that all kernels need, and a struct for each access of the region.
  Source(const Region& region, const Target& target, bool cooperative = false);

  void add(std::string_view text) { body_.append(text).append("\n"); }
  void include(std::string_view path);
  void define(std::string_view name, int64_t value);
  /// A function of the arguments.
  void define_size(std::string_view name, const Dim& size);
  /// Includes common/operand.cuh.
  void define_operand(Operand operand);

  /// An expression in the arguments `a`.
  std::string print(const Dim& size);
  static std::string print(Scalar value, DType dtype);
  /// Statements that compute the program and assign its outputs. Input 0 stands in for the instruction `input_zero`.
  static std::string print(const Program& program, const std::function<std::string(int)>& input,
                           const std::function<std::string(int)>& output, int input_zero = -1);

  /// With the source and the kind of launch filled in.
  GeneratedKernel finish(GeneratedKernel kernel) const;

 private:
  void define_access(std::string_view role, std::size_t number, std::size_t slot, const Access& access);
  std::string print_offset(const Axis& axis, std::string_view index);

  const Region& region_;
  bool cooperative_, overlaps_;
  int symbols_ = 1;
  std::string body_;
};

}  // namespace fusible
