#include "runtime/compile/nvrtc_file.h"

#include <algorithm>

#include "runtime/base/architecture.h"
#include "runtime/base/error.h"
#include "runtime/base/hash.h"
#include "runtime/compile/build_id.h"

namespace ingot {
namespace {

constexpr std::string_view kLibraryStem = "libnvrtc.so.";
constexpr std::string_view kBuiltinsStem = "libnvrtc-builtins.so.";
constexpr std::size_t kBuildIdDigits = 16;

struct Builtins {
  fs::path path;
  Version version;
};

// NVRTC's own name may give only its major version; its builtins' name gives the minor one too.
std::optional<Builtins> builtins_beside(const fs::path& library) {
  std::error_code error;
  const fs::path real = fs::canonical(library, error);
  const Strings parts = split(real.filename().string(), ".");
  const std::optional<Version> own = parts.size() > 2 ? Version::parse(parts[2]) : std::nullopt;
  std::optional<Builtins> newest;
  for (const std::string& name : list_folder(real.parent_path(), IfUnreadable::skip)) {
    if (!name.starts_with(kBuiltinsStem)) continue;
    const std::optional<Version> version = Version::parse(name.substr(kBuiltinsStem.size()));
    if (!version || (own && own->major != version->major)) continue;
    if (!newest || *version > newest->version) newest = Builtins{real.parent_path() / name, *version};
  }
  return newest;
}

NvrtcFile identify(const fs::path& library, const std::optional<Builtins>& builtins) {
  std::optional<std::string> id = read_build_id(library);
  if (!id) {
    // A repackaged library may have lost its note.
    std::error_code error;
    id = to_hex(sha256(
        fmt::format("{} {}", fs::file_size(library, error), builtins ? builtins->version.text() : "")));
  }
  return {fs::absolute(library), builtins ? std::optional(builtins->path) : std::nullopt,
          id->substr(0, kBuildIdDigits)};
}

}  // namespace

NvrtcFile find_nvrtc(const std::string& named, const SearchHints& hints, std::optional<int> driver_major) {
  std::error_code error;
  if (!named.empty()) {
    if (!fs::is_regular_file(named, error)) {
      fail(ErrorCode::compiler_unavailable,
           "NVRTC was given as {}, which is not a file: name libnvrtc.so itself", named);
    }
    return identify(named, builtins_beside(named));
  }

  const std::vector<fs::path> folders = cuda_library_folders(hints, "cuda_nvrtc");
  std::string too_old;
  fs::path best;
  std::pair<bool, bool> best_merits;
  for (const fs::path& folder : folders) {
    for (const int major : {13, 12}) {
      const fs::path library = folder / fmt::format("{}{}", kLibraryStem, major);
      if (!fs::is_regular_file(library, error)) continue;
      const std::optional<Builtins> builtins = builtins_beside(library);
      const std::pair merits{major <= driver_major.value_or(major),
                             !builtins || builtins->version >= kFamilyNvrtc};
      if (builtins && builtins->version < kOldestNvrtc) {
        too_old += fmt::format(" {} is {}, which is too old.", library.string(), builtins->version.text());
      } else if (best.empty() || merits > best_merits) {
        best = library;
        best_merits = merits;
      }
    }
    if (best_merits.first && best_merits.second) break;
  }
  if (!best.empty()) return identify(best, builtins_beside(best));
  fail(ErrorCode::compiler_unavailable,
       "NVRTC {} or later was not found.{} Install a CUDA toolkit, conda-forge's cuda-nvrtc or the wheel "
       "nvidia-cuda-nvrtc, or set INGOT_NVRTC to its libnvrtc.so. Searched: {}",
       kOldestNvrtc.text(), too_old,
       join(names_of(folders, [](const fs::path& folder) { return folder.string(); })));
}

}  // namespace ingot
