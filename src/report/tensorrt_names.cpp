#include "report/tensorrt_names.h"

#include <algorithm>
#include <cctype>
#include <span>

namespace fusible::report {
namespace {

using Words = std::vector<std::string>;

struct Meaning {
  std::string_view kind;
  /// Each has a space on both sides.
  std::string_view words;
};

// The first that any op of a layer has is its kind.
constexpr Meaning kAnchors[] = {
    {"attention", " mha fmha attention sdpa qkvtocontext "},
    {"rnn", " lstm gru rnn recurrence loopoutput "},
    {"conv", " conv convolution convtranspose deconvolution corr "},
    {"gemm", " gemm matmul fc linear addmm mm bmm matrix einsum dense fullyconnected "},
    {"reduce",
     " mea mean sum maxr softmax logsoftmax norm normalization layernorm layernormalization rmsnormalization "
     "instancenormalization groupnormalization reduce reducemean reducesum reducemax pool pooling maxpool "
     "averagepool globalaveragepool topk "},
    {"gather", " gat gath gather embedding "},
};
constexpr std::string_view kMoves =
    " cast cas reshape res resh transpose tra tran move mov concat concatenation con conc slice sli slic split rep "
    "repl "
    "expand shuffle copy identity squeeze unsqueeze flatten permute dyna dyn quantizelinear dequantizelinear quantize "
    "dequantize dynamicquantize trt fp ";
// With a rounding, these are a quantization that has been written out.
constexpr std::string_view kScalings = " mul div add sub min max rou roun ";

// The compiler inside TensorRT names a kernel by the first three or four letters of each of its ops.
constexpr std::string_view kAbbreviated[] = {"add",   "cast", "concat",   "divide",   "dynamic quantize", "gather",
                                             "mean",  "move", "multiply", "reshape",  "replicate",        "round",
                                             "slice", "sqrt", "subtract", "transpose"};

bool has(std::string_view words, const std::string& word) {
  return words.find(" " + word + " ") != std::string_view::npos;
}

// Runs of letters, in lower case.
void add_words(std::string_view text, bool splits_at_capitals, Words& words) {
  bool is_inside = false;
  for (const unsigned char letter : text) {
    const bool is_letter = letter < 0x80 && std::isalpha(letter) != 0;
    if (is_letter && (!is_inside || (splits_at_capitals && std::isupper(letter) != 0))) words.emplace_back();
    if (is_letter) words.back() += static_cast<char>(std::tolower(letter));
    is_inside = is_letter;
  }
}

// "_myl0_5" is the kernel's place in its part of the engine, and "_0x..." a hash.
std::string_view without_numbering(std::string_view name) {
  for (const std::string_view mark : {"_myl", "_0x"}) {
    const std::size_t at = name.rfind(mark);
    const bool ends_name = at != std::string_view::npos && at > 1 &&
                           name.find_first_not_of("0123456789abcdef_", at + mark.size()) == std::string_view::npos;
    if (ends_name) name = name.substr(0, at);
  }
  return name;
}

// Fused nodes are joined by "+".
Words split_nodes(std::string_view name) {
  Words nodes;
  while (!name.empty()) {
    std::string_view node = name.substr(0, name.find('+'));
    name.remove_prefix(std::min(node.size() + 1, name.size()));
    node.remove_prefix(std::min(node.find_first_not_of(' '), node.size()));
    if (!node.empty()) nodes.emplace_back(node.substr(0, node.find_last_not_of(' ') + 1));
  }
  return nodes;
}

// A node's op ends its path, so that "/attention/query/MatMul" is a product. Torch-TensorRT puts it first, in brackets.
std::string_view op_of(std::string_view node) {
  if (node.starts_with('[')) return node.substr(0, node.find(']'));
  return node.substr(node.rfind('/') + 1);
}

std::string_view kind_of(const Words& ops) {
  for (const auto& [kind, words] : kAnchors) {
    if (std::ranges::any_of(ops, [&, list = words](const std::string& op) { return has(list, op); })) return kind;
  }
  if (ops.empty()) return "other";
  const bool rounds = std::ranges::any_of(ops, [](const std::string& op) { return op == "rou" || op == "roun"; });
  const auto moves = [&](const std::string& op) { return has(kMoves, op) || (rounds && has(kScalings, op)); };
  return std::ranges::all_of(ops, moves) ? "copy" : "pointwise";
}

std::string spell_out(const std::string& op) {
  const auto* found = std::ranges::find_if(kAbbreviated, [&](std::string_view whole) { return whole.starts_with(op); });
  return found == std::end(kAbbreviated) || op.size() < 3 ? op : std::string(*found);
}

}  // namespace

StepReport decode_tensorrt_name(const std::string& name) {
  constexpr std::string_view kGenerated = "__myl_";
  const std::string_view plain = without_numbering(name);
  StepReport step{.name = name, .kind = "other", .sources = {std::string(plain)}, .layer = name};
  Words ops;
  if (name.starts_with("Reformatting")) {
    step.kind = "copy";
  } else if (is_undivided(name)) {
    add_words(plain, /*splits_at_capitals=*/false, ops);
    if (std::ranges::any_of(ops, [](const std::string& op) { return has(kAnchors[1].words, op); })) step.kind = "rnn";
    step.notes = {
        "this is a whole part of the model, from its first node to its last, and the profile does not divide it"};
  } else if (plain.starts_with(kGenerated)) {
    add_words(plain.substr(kGenerated.size()), /*splits_at_capitals=*/true, ops);
    step.kind = kind_of(ops);
    std::ranges::transform(ops, std::back_inserter(step.fused), spell_out);
  } else if (!name.starts_with("__mye")) {
    step.sources = split_nodes(plain);
    for (const std::string& node : step.sources) add_words(op_of(node), /*splits_at_capitals=*/false, ops);
    // "(Unnamed Layer* 5) [Shuffle]" and "node_Cast_3" say no more than their ops.
    std::erase_if(ops, [](const std::string& op) { return has(" unnamed layer node of onnx onnxtrt ", op); });
    step.kind = kind_of(ops);
  }
  return step;
}

}  // namespace fusible::report
