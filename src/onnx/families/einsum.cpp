// Einsum, as transposes, reductions and products from left to right.
#include <algorithm>
#include <cctype>
#include <map>

#include "onnx/call.h"

namespace fusible::onnx {
namespace {

// A character for each axis. The axes of an ellipsis get the characters below 'A', counting down from its end.
using Labels = std::string;

struct Term {
  Value value;
  Labels labels;
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

template <class Predicate>
Labels only(Labels labels, Predicate&& keeps) {
  std::erase_if(labels, [&](char label) { return !keeps(label); });
  return labels;
}

Labels read_labels(std::string text, int64_t ellipsis_rank) {
  const std::size_t dots = text.find("...");
  if (dots != std::string::npos) text.erase(dots, 3);
  require(std::ranges::all_of(text, [](unsigned char c) { return std::isalpha(c) != 0; }),
          "the equation's term '{}' has other things than letters and one ellipsis", text);
  for (int64_t i = 1; dots != std::string::npos && i <= ellipsis_rank; ++i)
    text.insert(dots, 1, static_cast<char>('A' - i));
  return text;
}

class Contraction {
 public:
  explicit Contraction(Builder& builder) : b_(builder) {}

  void add(Term term) {
    for (std::size_t axis = 0; axis < term.labels.size(); ++axis) {
      Dim& size = sizes_.try_emplace(term.labels[axis], 1).first->second;
      size = broadcast_shapes({size}, {b_.shape(term.value)[axis]})[0];
    }
    terms_.push_back(std::move(term));
  }

  Value contract(const Labels& result) {
    for (Term& term : terms_) term = take_diagonals({b_.broadcast_to(term.value, sizes_of(term.labels)), term.labels});
    Term left = terms_[0];
    for (std::size_t i = 1; i < terms_.size(); ++i) {
      Labels later = result;
      for (const Term& term : std::span(terms_).subspan(i + 1)) later += term.labels;
      left = multiply(sum_all_but(left, later + terms_[i].labels), sum_all_but(terms_[i], later + left.labels), later);
    }
    return arrange(sum_all_but(left, result), result);
  }

 private:
  Dims sizes_of(const Labels& labels) const {
    Dims sizes;
    for (const char label : labels) sizes.push_back(sizes_.at(label));
    return sizes;
  }

  Value arrange(const Term& term, const Labels& order) {
    Shape perm;
    for (const char label : order) perm.push_back(static_cast<int64_t>(term.labels.find(label)));
    return b_.transpose(term.value, perm);
  }

  Term take_diagonals(Term term) {
    for (const char label : Labels(term.labels)) {
      while (std::ranges::count(term.labels, label) > 1) {
        const Shape axes{static_cast<int64_t>(term.labels.find(label)), static_cast<int64_t>(term.labels.rfind(label))};
        const Dim size = sizes_.at(label);
        require(size.is_constant(), "the label '{}' repeats in a term, so its size must be static", label);
        const Value flat = b_.as_rows(term.value, axes);
        term.value = b_.slice(flat, b_.rank(flat) - 1, 0, size, size.value() + 1);
        term.labels.erase(axes[1], 1).erase(axes[0], 1).push_back(label);
      }
    }
    return term;
  }

  Term sum_all_but(const Term& term, const Labels& kept) {
    Shape axes;
    for (int64_t axis = 0; axis < std::ssize(term.labels); ++axis) {
      if (!has(kept, term.labels[axis])) axes.push_back(axis);
    }
    if (axes.empty()) return term;
    return {b_.reduce({term.value}, axes, false, [](auto in) { return row_sum(in[0]); }),
            only(term.labels, [&](char label) { return has(kept, label); })};
  }

  Term multiply(const Term& left, const Term& right, const Labels& kept) {
    const Labels shared = only(left.labels, [&](char label) { return has(right.labels, label); });
    const Labels batch = only(shared, [&](char label) { return has(kept, label); });
    const Labels summed = only(shared, [&](char label) { return !has(kept, label); });
    const Labels rows = only(left.labels, [&](char label) { return !has(shared, label); });
    const Labels columns = only(right.labels, [&](char label) { return !has(shared, label); });
    const auto matrices = [&](const Term& term, const Labels& outer, const Labels& inner) {
      Dims shape = sizes_of(batch);
      shape.insert(shape.end(), {product(sizes_of(outer)), product(sizes_of(inner))});
      return b_.reshape(arrange(term, batch + outer + inner), shape);
    };
    const Value a = matrices(left, rows, summed);
    const Value b = matrices(right, summed, columns);
    const Labels labels = batch + rows + columns;
    return {b_.reshape(multiply_matrices(a, b, !summed.empty()), sizes_of(labels)), labels};
  }

  Value multiply_matrices(Value a, Value b, bool sums) {
    return sums ? b_.matmul(a, b, b_.dtype(a)) : b_.map({a, b}, [](auto in) { return in[0] * in[1]; });
  }

  Builder& b_;
  std::vector<Term> terms_;
  std::map<char, Dim> sizes_;
};

Values einsum(const Call& call) {
  std::string equation(call.attribute<std::string_view>("equation"));
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::string terms = equation.substr(0, arrow);
  Contraction contraction(call.builder);
  Labels all;
  int64_t ellipsis_rank = 0;
  for (std::size_t start = 0; const Value input : call.inputs(std::ranges::count(terms, ',') + 1)) {
    const std::string text = terms.substr(start, terms.find(',', start) - start);
    start += text.size() + 1;
    const int64_t rank = call.builder.rank(input);
    const int64_t unnamed = rank - std::ssize(read_labels(text, 0));
    const Labels labels = read_labels(text, unnamed);
    require(std::ssize(labels) == rank, "the term '{}' does not fit an input with {} axes", text, rank);
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
    all += labels;
    contraction.add({input, labels});
  }
  Labels single = only(all, [&](char label) { return label >= 'A' && std::ranges::count(all, label) == 1; });
  std::ranges::sort(single);
  const Labels result =
      read_labels(arrow == std::string::npos ? "..." + single : equation.substr(arrow + 2), ellipsis_rank);
  for (const char label : result) {
    require(has(all, label) && std::ranges::count(result, label) == 1,
            "the result's label '{}' must be in an input, and in the result once", label);
  }
  return {contraction.contract(result)};
}

}  // namespace

OpTable einsum_ops() { return {{"Einsum", einsum}}; }

}  // namespace fusible::onnx
