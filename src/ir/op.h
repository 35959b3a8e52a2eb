// What every op provides, and the handle that holds any of them.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "ir/attributes.h"
#include "ir/type.h"

namespace fusible {

/// What an op's type rule sees.
class Operands {
 public:
  std::vector<TensorType> types;
  /// The output types of each region that the node owns.
  std::vector<std::vector<TensorType>> regions;
  /// What `require_size` could not decide yet.
  std::vector<Requirement> requirements;

  const TensorType& operator[](std::size_t i) const { return types.at(i); }
  int count() const { return static_cast<int>(types.size()); }

  void require_count(int64_t count) const {
    require(std::ssize(types) == count, "needs {} inputs, got {}", count, types.size());
  }
  void require_axis(int64_t axis, const TensorType& type) const {
    require(0 <= axis && axis < type.rank(), "axis {} is out of range for rank {}", axis, type.rank());
  }
  /// Refuses sizes that differ now, and records those that may differ at run time.
  void require_size(const Requirement& requirement) {
    if (requirement.got == requirement.wanted || (requirement.broadcasts && requirement.got == 1)) return;
    if (requirement.got.is_constant() && requirement.wanted.is_constant()) requirement.check({});
    requirements.push_back(requirement);
  }
};

/// What an op's reference evaluation sees. All floats are held as float64; outputs come allocated.
struct Evaluation {
  std::span<const Tensor> inputs, outputs;
  std::span<const int64_t> sizes;
};

/// Holds a struct with `kName`, `attributes(visit)`, `infer(Operands&)` and `evaluate(Evaluation)`.
class Op {
 public:
  template <class T>
    requires requires { T::kName; }
  Op(T op) : held_(std::make_shared<const Holder<T>>(std::move(op))) {}  // NOLINT(google-explicit-constructor)

  std::string_view name() const { return held_->name(); }
  std::vector<TensorType> infer(Operands& operands) const { return held_->infer(operands); }
  void evaluate(const Evaluation& evaluation) const { held_->evaluate(evaluation); }
  void write_attributes(TextWriter& writer) const { held_->write_attributes(writer); }

  /// Null if it holds another op.
  template <class T>
  const T* as() const {
    return name() == T::kName ? &static_cast<const Holder<T>&>(*held_).op : nullptr;
  }

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual std::string_view name() const = 0;
    virtual std::vector<TensorType> infer(Operands& operands) const = 0;
    virtual void evaluate(const Evaluation& evaluation) const = 0;
    virtual void write_attributes(TextWriter& writer) const = 0;
  };

  template <class T>
  struct Holder final : Interface {
    explicit Holder(T held) : op(std::move(held)) {}
    std::string_view name() const override { return T::kName; }
    std::vector<TensorType> infer(Operands& operands) const override { return {op.infer(operands)}; }
    void evaluate(const Evaluation& evaluation) const override { op.evaluate(evaluation); }
    void write_attributes(TextWriter& writer) const override { T(op).attributes(writer); }
    T op;
  };

  std::shared_ptr<const Interface> held_;
};

}  // namespace fusible
