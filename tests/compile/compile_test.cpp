#include "runtime/compile/build_id.h"
#include "runtime/compile/compiler.h"
#include "runtime/compile/machine_code.h"
#include "tests/support/catch.h"
#include "tests/support/toy.h"

namespace ingot::test {
namespace {

struct UnitFixture {
  SourceTree sources = toy_sources();
  Program program = *Manifest::load(sources, std::string(kToyManifest)).find("anywhere");
  Build build = program.builds.front();

  [[nodiscard]] std::string key() const { return CompileUnit(sources, program, build).key; }
  [[nodiscard]] Cubin compile() const {
    return Compiler(find_nvrtc(usual_nvrtc(), {})).compile({sources, program, build});
  }
};

// The files by which an installation is recognised; their contents do not matter until it is opened.
fs::path install(const Scratch& scratch, const fs::path& folder, const std::string& version) {
  scratch.write(folder / ("libnvrtc-builtins.so." + version), "builtins");
  return scratch.write(folder / ("libnvrtc.so." + version.substr(0, 2)), "nvrtc " + version);
}

}  // namespace

TEST_CASE_METHOD(UnitFixture, "C5: whatever can change the code changes the key") {
  std::set<std::string> keys = {key()};
  const auto changed = [&] { return keys.insert(key()).second; };
  sources["kernels/common/types.h"] = "// reached only through another header";
  CHECK(changed());
  sources[kToyKernel] = "  #  include \"kernels/common/entry.cuh\"\n";
  CHECK(changed());
  sources["kernels/common/types.h"] = "// still reached";
  CHECK(changed());
  program.params["VALUE"] = 9;
  CHECK(changed());
  build.target = Target::sm_100f;
  CHECK(changed());
  build.threads = 96;
  CHECK(changed());
  build.blocks_per_sm = 2;
  CHECK(changed());
  program.id = "renamed";
  CHECK(changed());
}

TEST_CASE_METHOD(UnitFixture, "C6: what cannot change the code leaves the key alone") {
  const std::string before = key();
  sources["kernels/common/wgmma.cuh"] = "// not included";
  sources[kToyTable] = "{}";
  program.description = "reworded";
  program.limits.push_back({kWidth, 8, 64});
  program.builds.pop_back();
  CHECK(key() == before);
}

TEST_CASE_METHOD(UnitFixture, "the digest of machine code follows what a GPU executes, and nothing else") {
  const std::string nvrtc = GENERATE(usual_nvrtc(), newer_nvrtc());
  if (nvrtc.empty()) return skip("INGOT_TEST_NEWER_NVRTC is not set");
  const Compiler compiler(find_nvrtc(nvrtc, {}));
  build.target = GENERATE(from_range(kTargets));
  if (!compiler.knows(build.target)) return;
  INFO(nvrtc << " for " << name_of(build.target));
  const auto digest = [&](std::string_view before, std::string_view value) {
    const std::string text = fmt::format(
        "#include \"kernels/common/entry.cuh\"\n{}\nINGOT_KERNEL(int* out) {{ *out = {}; }}", before, value);
    sources[kToyKernel] = text;
    return code_digest(compiler.compile({sources, program, build}).bytes, program, build);
  };
  const std::string plain = digest("constexpr int kOne = 1;", "kOne");
  program.id = "renamed";
  CHECK(digest("// Moved.\nconstexpr int kUnused = 7;\nnamespace other { constexpr int kUnit = 1; }",
               "other::kUnit") == plain);
  CHECK(digest("", "2") != plain);
  for (const std::string space : {"constexpr", "__constant__", "__device__"}) {
    CHECK(digest(space + " int table[] = {3, 1, 4, 1, 5};", "table[*out]") !=
          digest(space + " int table[] = {3, 1, 4, 1, 6};", "table[*out]"));
  }
  build.shared_bytes += 16;
  CHECK(digest("", "1") != plain);
}

TEST_CASE_METHOD(UnitFixture, "C5: a header outside the key cannot reach the compiler") {
  const Scratch scratch;
  scratch.write("stray.h", "");
  sources[kToyKernel] = "#include \"stray.h\"\n";
  check_error(error_of([&] { (void)key(); }), ErrorCode::compile_failed, {"toy/anywhere", "stray.h"});

  sources[kToyKernel] = "#define HIDDEN \"stray.h\"\n#include HIDDEN\n";
  const fs::path before = fs::current_path();
  fs::current_path(scratch.path());
  const Error error = error_of([&] { (void)compile(); });
  fs::current_path(before);
  check_error(error, ErrorCode::compile_failed, {"stray.h"});
}

TEST_CASE_METHOD(UnitFixture, "compiling gives the same cubin each time, and reports what it uses") {
  const Cubin cubin = compile();
  CHECK(cubin.bytes.starts_with("\177ELF"));
  CHECK(cubin.bytes == compile().bytes);
  CHECK(cubin.resources.registers > 0);
  CHECK(cubin.resources.spill_bytes + cubin.resources.stack_bytes == 0);
}

TEST_CASE_METHOD(UnitFixture, "D7: spills are reported") {
  build.threads = 1024;
  build.blocks_per_sm = 2;
  sources[kToyKernel] = R"(#include "kernels/common/entry.cuh"
    INGOT_KERNEL(volatile float* data) {
      float held[64];
      _Pragma("unroll") for (int i = 0; i < 64; ++i) held[i] = data[i + threadIdx.x];
      _Pragma("unroll") for (int i = 0; i < 64; ++i) data[i + threadIdx.x] = held[63 - i];
    })";
  const Resources used = compile().resources;
  CHECK(used.registers == 32);
  CHECK(used.spill_bytes > 0);
  CHECK(used.stack_bytes > 0);
}

TEST_CASE_METHOD(UnitFixture, "D7: code that could not run as written does not compile") {
  const auto [source, cause] = GENERATE(table<std::string, std::string>({
      {R"(extern "C" __global__ void INGOT_ENTRY() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); })",
       "dropped setmaxnreg"},
      {R"(extern "C" __global__ void another_name() {})", "defines no INGOT_KERNEL"},
      {"#include \"kernels/common/entry.cuh\"\nINGOT_KERNEL() { ingot::kernels::shared_memory<int>() = 1; }",
       "raise shared_bytes"},
  }));
  sources[kToyKernel] = source;
  check_error(error_of([&] { (void)compile(); }), ErrorCode::compile_failed,
              {"toy/anywhere for sm_90a", cause});
}

TEST_CASE("NVRTC is found in a toolkit, a conda prefix and either layout of wheels") {
  const auto [folder, version] = GENERATE(table<std::string, std::string>({
      {"lib64", "13.0"},
      {"lib", "12.9"},
      {"lib/python3.12/site-packages/nvidia/cu13/lib", "13.4"},
      {"lib/python3.9/site-packages/nvidia/cuda_nvrtc/lib", "12.9"},
  }));
  const Scratch prefix;
  const fs::path library = install(prefix, folder, version);
  const NvrtcFile found = find_nvrtc("", {{}, {prefix.path()}, {}, {}, {}});
  CHECK(found.library == library);
  CHECK(found.builtins == prefix / folder / ("libnvrtc-builtins.so." + version));
  CHECK(found.build_id.size() == 16);
}

TEST_CASE("NVRTC is found beside the nvcc or the Python on the PATH") {
  const Scratch prefix;
  prefix.write(fs::path("bin") / GENERATE("nvcc", "python3"), "");
  const fs::path library = install(prefix, "lib", "13.0");
  // A set-up without a toolkit puts its own NVRTC beside the build, where it comes first.
  const std::vector<fs::path> folders =
      cuda_library_folders({{}, {}, {}, {"/absent", prefix / "bin"}, {}}, "cuda_nvrtc");
  CHECK(folders.back() == library.parent_path());
}

TEST_CASE(
    "D3: the NVRTC is the first that suits the driver, and has code for every architecture if any has") {
  const Scratch scratch;
  const auto chosen = [&](const Strings& versions, std::optional<int> driver) {
    SearchHints hints;
    for (const std::string& version : versions)
      hints.library_path.push_back(install(scratch, version, version).parent_path());
    return find_nvrtc("", hints, driver).library.parent_path().filename().string();
  };
  CHECK(chosen({"12.6", "12.8", "12.9"}, {}) == "12.9");
  CHECK(chosen({"13.0", "12.9"}, {}) == "13.0");
  CHECK(chosen({"13.0", "12.9"}, 13) == "13.0");
  CHECK(chosen({"12.9", "13.0"}, 13) == "12.9");
  CHECK(chosen({"12.8", "13.0"}, 13) == "13.0");
  CHECK(chosen({"13.0", "12.8", "12.9"}, 12) == "12.9");
  CHECK(chosen({"13.0", "12.6", "12.8"}, 12) == "12.8");
}

TEST_CASE("a named NVRTC is never replaced by another") {
  const Scratch scratch;
  check_error(error_of([&] { find_nvrtc(scratch / "absent.so", SearchHints::from_environment()); }),
              ErrorCode::compiler_unavailable, {"absent.so", "not a file"});
  const NvrtcFile rubbish = find_nvrtc(scratch.write("libnvrtc.so.13", "not a library"), {});
  check_error(error_of([&] { (void)Compiler(rubbish); }), ErrorCode::compiler_unavailable,
              {"cannot open", "libnvrtc.so.13"});
  check_error(error_of([&] { (void)Compiler(find_nvrtc(INGOT_FAKE_DRIVER, {})); }),
              ErrorCode::compiler_unavailable, {"has no function nvrtcVersion"});
}

TEST_CASE("a build ID is read from an ELF file, and from nothing else") {
  // The fake driver is linked with --build-id=0x0123456789abcdef0123.
  CHECK(read_build_id(INGOT_FAKE_DRIVER) == "0123456789abcdef0123");
  const Scratch scratch;
  CHECK_FALSE(read_build_id(scratch.write("short", read_file(INGOT_FAKE_DRIVER).substr(0, 100))));
  CHECK_FALSE(read_build_id(scratch.write("text", std::string(4096, 'x'))));
  check_error(error_of([&] { read_build_id(scratch / "absent"); }), ErrorCode::io_failed, {"No such file"});
}

}  // namespace ingot::test
