// An operator from a folder, through the public API and over the fake driver.
#include "ingot/user_operator.h"

#include <set>

#include "runtime/base/files.h"
#include "tests/support/catch.h"
#include "tests/support/fake_driver.h"
#include "tests/support/scratch.h"

namespace ingot::test {
namespace {

constexpr std::string_view kProbeManifest = R"({
  "schema": 1, "op": "probe",
  "features": {
    "rows": {"type": "integer"},
    "depth": {"type": "integer", "default": 1},
    "mode": {"type": "choice", "values": ["exact", "fast"], "default": "exact"},
    "load": {"type": "real", "max": 1, "default": 0.5}
  },
  "arguments": {
    "count": {"scalar": "int32"},
    "x": {"tensor": "bfloat16", "shape": ["rows", 4], "alignment": 16},
    "gain": {"scalar": "float32", "default": 2},
    "seed": {"scalar": "int64", "default": 0},
    "extra": {"tensor": "any", "written": true, "optional": true}
  },
  "programs": [
    {"id": "tiled", "source": "probe.cuh", "grid": [{"over": "rows", "per_block": 10}, {"over": "depth"}],
     "targets": {"sm_90a": {"threads": 32, "cluster": 2}}},
    {"id": "resident", "source": "probe.cuh", "grid": "persistent", "targets": {"sm_90a": {"threads": 64, "blocks_per_sm": 2}}}
  ]
})";

struct ProbeParams {
  std::int32_t count;
  const void* x;
  float gain;
  std::int64_t seed;
  void* extra;
  std::int64_t rows;
  std::int64_t depth;
  std::int32_t mode;
  double load;
};

constexpr std::string_view kProbeKernel = R"(#include "kernels/common/entry.cuh"
#include "parts/value.h"
static_assert(sizeof(Arguments) == 72);
INGOT_KERNEL(const Arguments args) { *static_cast<float*>(args.extra) = args.x[kValue] * args.gain + args.load; }
)";

struct FolderFixture {
  FolderFixture() {
    driver.params_bytes = sizeof(ProbeParams);
    scratch.write("probe/manifest.json", kProbeManifest);
    scratch.write("probe/probe.cuh", kProbeKernel);
    scratch.write("probe/parts/value.h", "constexpr int kValue = 1;\n");
    scratch.write("probe/routes.json", R"({"schema": 1, "op": "probe", "rules": [
      {"id": "fast", "when": {"mode": {"in": ["fast"]}}, "use": ["resident"]}, {"id": "rest", "use": ["tiled"]}]})");
  }

  void edit(const std::string& file, std::string_view from, std::string_view to) const {
    std::string text = read_file(scratch / "probe" / file);
    scratch.write("probe/" + file, text.replace(text.find(from), from.size(), to));
  }

  [[nodiscard]] std::string key() const {
    Runtime runtime(options);
    runtime.preload(0, "probe");
    return runtime.loaded_programs().front().key;
  }

  FakeDriver& driver = reset_fake_driver();
  Scratch scratch;
  RuntimeOptions options{.cache_dir = scratch / "cache",
                         .nvrtc = usual_nvrtc(),
                         .driver = INGOT_FAKE_DRIVER,
                         .use_environment = false,
                         .operator_dirs = {scratch / "probe"}};
  alignas(16) std::array<char, 32> bytes{};
  char* x = bytes.data();
};

}  // namespace

TEST_CASE_METHOD(FolderFixture, "a user's kernel gets its arguments, their defaults and the features") {
  Runtime runtime(options);
  call_operator(runtime, "probe",
                {{"rows", std::size_t{21}}, {"x", x}, {"count", -3}, {"depth", 5}, {"seed", INT64_MAX}});
  const FakeLaunch& launch = last_fake_launch();
  auto p = launch.params_as<ProbeParams>();
  CHECK(std::tuple(p.count, p.x, p.gain, p.seed, p.extra) == std::tuple(-3, x, 2.0F, INT64_MAX, nullptr));
  CHECK(std::tuple(p.rows, p.depth, p.mode, p.load) == std::tuple(21, 5, 0, 0.5));
  // Three blocks, rounded up to whole clusters.
  CHECK(std::tuple(launch.blocks, launch.blocks_y, launch.blocks_z) == std::tuple(4U, 5U, 1U));

  call_operator(runtime, "probe",
                {{"rows", 1}, {"x", x}, {"count", 0}, {"mode", "fast"}, {"gain", 7}, {"load", 0.25F}},
                {.max_sms = 10});
  p = launch.params_as<ProbeParams>();
  CHECK((p.mode == 1 && p.gain == 7 && p.load == 0.25));
  CHECK((launch.kernel == std::string("ingot_probe_resident") && launch.blocks == 20));

  call_operator(runtime, "probe", {{"rows", 0}, {"count", 0}});
  CHECK(driver.launches == 2);
}

TEST_CASE_METHOD(FolderFixture, "a bad call of a user's operator is refused by its argument's name") {
  Runtime runtime(options);
  const auto refused = [&](const Argument& changed, std::string_view rule, const Launch& launch = {}) {
    std::vector<Argument> arguments = {{"rows", 1}, {"x", x}, {"count", 1}};
    std::erase_if(arguments, [&](const Argument& each) { return each.name == changed.name; });
    arguments.push_back(changed);
    const Error error = error_of([&] { call_operator(runtime, "probe", arguments, launch); });
    check_error(error, ErrorCode::invalid_argument, {rule});
    return error.argument();
  };
  CHECK(refused({"gian", 1}, "did you mean 'gain'") == "gian");
  CHECK(refused({"x", nullptr}, "must not be null") == "x");
  CHECK(refused({"x", x + 8}, "aligned to 16 bytes") == "x");
  CHECK(refused({"x", 4}, "must be a pointer, not a whole number") == "x");
  CHECK(refused({"count", 1.5}, "must be a whole number") == "count");
  CHECK(refused({"count", std::int64_t{1} << 31}, "must fit int32") == "count");
  CHECK(refused({"gain", 1e39}, "must fit float32") == "gain");
  CHECK(refused({"rows", -1}, "at least 0") == "rows");
  CHECK(refused({"mode", "fats"}, "did you mean 'fast'") == "mode");
  CHECK(refused({"mode", 1}, "the name of a choice") == "mode");
  CHECK(refused({"load", std::nan("")}, "must not be NaN") == "load");
  CHECK(refused({"depth", 65536}, "holds 65535") == "depth");
  CHECK(refused({"rows", 1}, "does not say that its kernels wait", {.pdl = true}) == "pdl");
  CHECK(refused({"rows", 1}, "has a grid of its own", {.max_sms = 4}) == "max_sms");
  CHECK(error_of([&] { call_operator(runtime, "probe", {{"rows", 1}, {"x", x}}); }).argument() == "count");
  CHECK(error_of([&] { call_operator(runtime, "probe", {{"x", x}, {"count", 1}}); }).argument() == "rows");
  check_error(error_of([&] {
                call_operator(runtime, "probe", {{"x", x}, {"x", x}});
              }),
              ErrorCode::invalid_argument, {"twice"});
  check_error(error_of([&] { call_operator(runtime, "grouped_fp8_gemm", {}); }), ErrorCode::invalid_argument,
              {"built in"});
  CHECK(driver.launches == 0);
}

TEST_CASE_METHOD(FolderFixture,
                 "a prepared call of a user's operator takes new tensors and scalars, but no features") {
  edit("manifest.json", R"("schema": 1,)", R"("schema": 1, "pdl": true,)");
  Runtime runtime(options);
  const PreparedOperator prepared =
      prepare_operator(runtime, "probe", {{"rows", 3}, {"count", 1}}, {.pdl = true});
  CHECK(prepared.program() == "tiled");
  CHECK(error_of([&] { prepared.launch(nullptr); }).argument() == "x");
  CHECK(error_of([&] { prepared.launch(nullptr, {{"x", x}, {"rows", 3}}); }).argument() == "rows");
  prepared.launch(nullptr, {{"x", x}, {"gain", 9}});
  CHECK((last_fake_launch().params_as<ProbeParams>().gain == 9 && last_fake_launch().pdl));
  prepared.launch(nullptr, {{"x", x + 16}});
  const auto p = last_fake_launch().params_as<ProbeParams>();
  CHECK((p.gain == 2 && p.x == x + 16 && p.rows == 3));
}

TEST_CASE_METHOD(FolderFixture,
                 "D5: a user's compile error comes with the program's ID and the compiler's log") {
  const auto [from, to, said] = GENERATE(table<std::string, std::string, std::string>({
      {"args.gain", "args.gian", "probe.cuh(4): error"},
      {"const Arguments args) { *", "const Arguments args, int more) { *", "INGOT_KERNEL(Arguments args)"},
      {"parts/value.h", "../probe/parts/value.h", "stay inside it"},
      {"\"parts/value.h\"", "<cuda_bf16.h>", "cuda_bf16.h"},
  }));
  edit("probe.cuh", from, to);
  Runtime runtime(options);
  check_error(error_of([&] {
                call_operator(runtime, "probe", {{"rows", 1}, {"x", x}, {"count", 1}});
              }),
              ErrorCode::compile_failed, {"probe/tiled", said});
  check_error(error_of([&] { runtime.prewarm({.arch = "sm_90", .op = "probe"}); }), ErrorCode::compile_failed,
              {"probe/tiled", "probe/resident", said});
  CHECK(files_under(scratch / "cache/v1/sm_90a").empty());
}

TEST_CASE_METHOD(FolderFixture,
                 "C5, C6: a user's key follows its code and signature, and not its place or line ends") {
  const std::string original = key();
  scratch.write("probe/unreached.h", "anything");
  scratch.write("probe/parts/value.h",
                "\xEF\xBB\xBF"
                "constexpr int kValue = 1;\r\n");
  fs::copy(scratch / "probe", scratch / "elsewhere", fs::copy_options::recursive);
  options.operator_dirs = {INGOT_EXAMPLE_OPERATOR, scratch / "elsewhere", scratch / "elsewhere/"};
  CHECK(key() == original);

  options.operator_dirs = {scratch / "probe"};
  edit("parts/value.h", "1", "2");
  const std::string other_header = key();
  edit("manifest.json", "bfloat16", "int16");
  CHECK(std::set{original, other_header, key()}.size() == 3);
}

TEST_CASE_METHOD(FolderFixture, "R1: a fault in a user's folder is reported with its file, at start-up") {
  const auto [file, from, to, said] = GENERATE(table<std::string, std::string, std::string, std::string>({
      {"manifest.json", "bfloat16", "bfloat", ":11: unknown tensor type 'bfloat' (did you mean 'bfloat16'?)"},
      {"manifest.json", "\"int32\"", "\"float16\"", "unknown scalar type"},
      {"manifest.json", "\"scalar\": \"int32\"", "\"type\": \"int32\"",
       "must be a \"tensor\" or a \"scalar\""},
      {"manifest.json", "\"default\": 0}", "\"default\": 0.5}", "whole number"},
      {"manifest.json", "[\"rows\", 4]", "[\"sm_count\"]", "unknown feature"},
      {"manifest.json", "[\"rows\", 4]", "[\"load\"]", "cannot be a size"},
      {"manifest.json", "\"alignment\": 16", "\"alignment\": 24", "power of two"},
      {"manifest.json", "\"count\"", "\"rows\"", "is a feature"},
      {"manifest.json", "\"count\"", "\"program\"", "reserved"},
      {"manifest.json", "\"count\"", "\"2nd\"", "digit"},
      {"manifest.json", "\"default\": 1}", "\"source\": \"hint\"}", "give it a default"},
      {"manifest.json", "\"grid\": \"persistent\",", "", "'grid' is missing"},
      {"manifest.json", "\"per_block\": 10", "\"per_block\": 0", "per_block"},
      {"manifest.json", "\"probe.cuh\"", "\"porbe.cuh\"", "there is no file porbe.cuh"},
      {"manifest.json", "\"probe.cuh\"", "\"../probe/probe.cuh\"", "must stay inside"},
      {"manifest.json", "\"probe.cuh\"", "\"/etc/hostname\"", "must stay inside"},
      {"manifest.json", "\"probe\"", "\"../probe\"", "letters, digits and underscores"},
      {"manifest.json", "\"tiled\"", "\"../tiled\"", "letters, digits and underscores"},
      {"manifest.json", "\"sm_90a\"", "\"../sm_90a\"", "unknown target"},
      {"manifest.json", "\"probe\"", "\"grouped_fp8_gemm\"", "there is already an operator"},
      {"routes.json", "\"tiled\"", "\"../tiled\"", "unknown program"},
      {"routes.json", "\"probe\"", "\"grouped_fp8_gemm\"", "as in the manifest"},
      {"probe.cuh", "static", std::string(1, '\0'), "save it as UTF-8"},
  }));
  edit(file, from, to);
  check_error(error_of([&] { Runtime{options}; }), ErrorCode::invalid_file,
              {(scratch / "probe" / file).string(), said});
}

TEST_CASE_METHOD(FolderFixture, "C5: no form of #include reaches a file outside the folder") {
  const std::string outside = scratch.write("value.h", "constexpr int kValue = 1;\n");
  const auto refusal_of = [&](const std::string& include) {
    scratch.write("probe/parts/value.h", "#define OUTSIDE \"" + outside + "\"\n" + include + "\n");
    return error_of([&] { (void)key(); });
  };
  for (const std::string& include : Strings{"#include <" + outside + ">", " # include OUTSIDE"}) {
    check_error(refusal_of(include), ErrorCode::invalid_file, {"parts/value.h:2", "in quotes"});
  }
  for (const std::string& name : Strings{"\"" + outside + "\"", "\"../value.h\"", "<../value.h>"}) {
    check_error(refusal_of("#include " + name), ErrorCode::compile_failed, {name.substr(1, name.size() - 2)});
  }
}

TEST_CASE_METHOD(FolderFixture, "links may lead to the folder and within it, but not out of it") {
  const std::string original = key();
  fs::create_directory_symlink("probe", scratch / "current");
  options.operator_dirs = {scratch / "current/"};
  const fs::path moved = scratch / "probe" / GENERATE("probe.cuh", "parts");
  fs::rename(moved, scratch / "probe/..data");
  fs::create_symlink("..data", moved);
  CHECK(key() == original);

  fs::rename(scratch / "probe/..data", scratch / "probe-sibling");
  fs::create_symlink("../probe-sibling", scratch / "probe/..data");
  check_error(error_of([&] { Runtime{options}; }), ErrorCode::invalid_file,
              {moved.filename().string(), "out of the operator's folder"});
}

TEST_CASE_METHOD(FolderFixture, "a folder that lacks a file says which") {
  const std::string file = GENERATE("manifest.json", "routes.json");
  fs::remove(scratch / "probe" / file);
  check_error(error_of([&] { Runtime{options}; }), ErrorCode::invalid_file, {file, "No such file"});
}

TEST_CASE_METHOD(FolderFixture,
                 "S2, R7: a user's operator is prewarmed, overridden and then served without compiling") {
  options.route_files = {scratch.write("mine.json", R"({"schema": 1, "op": "probe", "rules": [
    {"id": "mine", "when": {"rows": {"min": 100}}, "use": ["resident"]}]})")};
  const std::string shapes = scratch.write("shapes.json", R"({"op": "probe", "rows": 100})");
  Runtime builder(options);
  CHECK(error_of([&] { builder.prewarm({.arch = "sm_90", .shapes = shapes, .check = true}); }).code() ==
        ErrorCode::not_cached);
  CHECK(contains(builder.prewarm({.arch = "sm_90", .shapes = shapes}), R"("compiled": 1)"));
  CHECK(contains(builder.explain_route("probe", "rows=100", "sm_90"), R"("rule": "mine")"));
  CHECK(contains(builder.dump_routes("probe"), "mine.json"));

  options.no_compile = true;
  Runtime server(options);
  call_operator(server, "probe", {{"rows", 100}, {"x", x}, {"count", 1}});
  CHECK(server.counters().hits == 1);
  CHECK(error_of([&] {
          call_operator(server, "probe", {{"rows", 99}, {"x", x}, {"count", 1}});
        }).code() == ErrorCode::not_cached);
}

}  // namespace ingot::test
