// The engine file. docs/engine-file.md has its format.
#pragma once

#include <filesystem>
#include <set>

#include "base/cache.h"
#include "fusible/engine.h"
#include "ir/graph.h"
#include "ir/origins.h"

namespace fusible {

/// All that an engine is made from.
struct Model {
  /// As imported, before any pass.
  Graph graph;
  Precision precision = Precision::kAuto;
  std::map<std::string, ShapeRange> shapes{};
  /// The target that was asked for by name, if any.
  std::string target{};
  /// The kind of GPU that it was built on, as the name of its nearest target. Empty for the CPU.
  std::string built_on{};
  /// Tuned choices and machine code. Any of it may be dropped.
  Cache::Entries cache{};
  /// The names of the constants that `refit` can replace.
  std::set<std::string> weights{};
  Origins origins{};
};

/// By its first bytes.
bool is_engine_file(const std::filesystem::path& path);
/// Refuses a damaged file and a later format. Weights stay mapped from the file.
Model read_engine_file(const std::filesystem::path& path);
/// Replaces `path` whole or not at all.
void write_engine_file(const std::filesystem::path& path, const Model& model);

}  // namespace fusible
