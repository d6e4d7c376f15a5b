#include "runtime/catalog/operator_folder.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace ingot {
namespace {

bool stays_inside(const fs::path& path) {
  return path.is_relative() && std::find(path.begin(), path.end(), "..") == path.end();
}

// A link may lead elsewhere in the folder, as those of a Kubernetes volume do.
void reject_link_out_of(const fs::path& folder, const fs::path& file) {
  std::error_code error;
  const fs::path real = fs::canonical(file, error);
  const fs::path relative = real.lexically_relative(fs::canonical(folder, error));
  if (!relative.empty() && stays_inside(relative)) return;
  throw FileError(Problem{file, 0, {}, "a link takes it out of the operator's folder; copy the file in"});
}

// NVRTC opens an absolute path itself, and the cache key would then miss that file's text.
void reject_unfollowed_includes(const fs::path& file, std::string_view text) {
  for (int number = 1; !text.empty(); ++number) {
    std::string line(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    std::erase_if(line, [](char letter) { return letter == ' ' || letter == '\t'; });
    if (!line.starts_with("#include") || line.starts_with("#include\"")) continue;
    if (line.starts_with("#include<") && !line.starts_with("#include</")) continue;
    throw FileError(
        Problem{file, number, {}, "an #include must name, in quotes, a path inside the operator's folder"});
  }
}

std::string read_or_reject(const fs::path& file) {
  try {
    return read_file(file);
  } catch (const Error& error) {
    throw FileError(Problem{file, 0, {}, error.what()});
  }
}

// As an editor may have saved it. The key then stays the same across checkouts.
std::string read_source(const fs::path& file) {
  std::string text = read_or_reject(file);
  if (text.find('\0') != std::string::npos) {
    throw FileError(Problem{file, 0, {}, "it holds a zero byte; save it as UTF-8"});
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\n') == std::string::npos) std::replace(text.begin(), text.end(), '\r', '\n');
  std::erase(text, '\r');
  reject_unfollowed_includes(file, text);
  return text;
}

}  // namespace

void OperatorFolders::add_reachable(const fs::path& folder, const std::string& mount, std::string_view path,
                                    SourceTree& sources) {
  std::string mounted = mount + std::string(path);
  std::error_code error;
  // What is not here may be one of Ingot's headers. If it is not, compiling says so.
  if (sources.contains(mounted) || !stays_inside(path) || !fs::is_regular_file(folder / path, error)) return;
  reject_link_out_of(folder, folder / path);
  const std::string& text = texts_.emplace_back(read_source(folder / path));
  sources[texts_.emplace_back(std::move(mounted))] = text;
  for (const std::string_view include : quoted_includes(text)) add_reachable(folder, mount, include, sources);
}

Manifest OperatorFolders::read(const fs::path& folder, SourceTree& sources) {
  const fs::path file = folder / kFolderManifest;
  const Json root = Json::parse(read_or_reject(file), file);
  const std::string mount = fmt::format("<folder {}>/", folders_++);
  Manifest::check_envelope(root, Manifest::Origin::folder);
  for (const Json& program : root.at("programs").array()) {
    const Json& source = program.at("source");
    if (!stays_inside(source.string())) source.reject("'source' must stay inside the operator's folder");
    add_reachable(folder, mount, source.string(), sources);
  }
  return Manifest::read(root, sources, mount, Manifest::Origin::folder);
}

}  // namespace ingot
