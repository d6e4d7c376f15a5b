#pragma once

#include <functional>
#include <string>

#include "runtime/catalog/manifest.h"

namespace ingot {

// Everything that the compiler sees of one program for one target, and so everything that the key covers.
struct CompileUnit {
  // Throws Error(compile_failed) if a quoted include is not in the tree.
  CompileUnit(const SourceTree& sources, const Program& of_program, const Build& of_build);

  const Program& program;
  const Build& build;
  std::string main_source;
  SourceTree headers;  // only those reachable from main_source
  Strings options;
  std::string key;  // 32 hexadecimal digits

  // "op/id for target"
  [[nodiscard]] std::string name() const;
};

// 32 hexadecimal digits.
std::string short_digest(std::string_view bytes);

// `of_kernel(program, build)`. But a program without code of its own goes by its name, its parameters
// and its helpers' identities.
std::string identity_of(const Manifest& manifest, const Program& program, const Build& build,
                        const std::function<std::string(const Program&, const Build&)>& of_kernel);

// What the proof record knows a program's source by: its identity by its unit's key.
std::string proof_key(const SourceTree& sources, const Manifest& manifest, const Program& program,
                      const Build& build);

}  // namespace ingot
