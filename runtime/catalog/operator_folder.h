// A user's operator: a folder with manifest.json, routes.json and templates. See docs/operators.md.
#pragma once

#include <deque>

#include "runtime/base/files.h"
#include "runtime/catalog/manifest.h"

namespace ingot {

inline constexpr std::string_view kFolderManifest = "manifest.json";
inline constexpr std::string_view kFolderTable = "routes.json";

// Reads each folder's files once, and keeps the text that the source tree then points to.
class OperatorFolders {
 public:
  // Adds the templates, and the files of the folder that they reach, to `sources`. Throws FileError.
  Manifest read(const fs::path& folder, SourceTree& sources);

 private:
  void add_reachable(const fs::path& folder, const std::string& mount, std::string_view path,
                     SourceTree& sources);

  std::deque<std::string> texts_;
  int folders_ = 0;
};

}  // namespace ingot
