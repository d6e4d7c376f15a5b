#include "tools/tune/timings_file.h"

#include "runtime/engine/engine.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tools/tune/contest.h"

namespace ingot::test {

TEST_CASE("the tuner finds its times again in their file, but only in the same setting") {
  const Scratch scratch;
  Runtime runtime(shared_cache_options());
  const Registry& registry = engine_of(runtime).registry();
  const Shape shape = parse_shape_words({"m=16", "n=64", "k=64", "activations=bf16"}, registry, "mm_fp4");
  const Conditions versions = read_versions(Json::parse(R"({"cuda": "13.0", "cudnn": "9.19"})", "versions"),
                                            shape.op->manifest.features);
  const tune::Setting setting{
      Architecture::sm_90, "A GPU", 132, versions, registry.code_of(*shape.op, Architecture::sm_90), 2, 5};
  const tune::Timings timings{shape, {{"one", {{1.5, 2.25}}}}, {"another"}};
  tune::TimingsFile(scratch / "times", registry).add(timings, setting);

  const tune::TimingsFile reopened(scratch / "times", registry);
  const tune::Timings* found = reopened.find(shape, setting);
  REQUIRE(found != nullptr);
  CHECK(found->samples == timings.samples);
  CHECK(found->wrong == timings.wrong);

  tune::Setting other = setting;
  other.code = registry.code_of(*shape.op, Architecture::sm_100);
  CHECK(reopened.find(shape, other) == nullptr);
  other = setting;
  other.versions.pop_back();
  CHECK(reopened.find(shape, other) == nullptr);
}

TEST_CASE("times are added to a file of schema 1, with a heading only when the setting or the IDs change") {
  const Scratch scratch;
  Runtime runtime(shared_cache_options());
  const Registry& registry = engine_of(runtime).registry();
  const Operator& op = registry.named("sampling");
  const std::string old =
      R"({"schema":1,"shape":{"op":"sampling","input":"probs","batch":1,"vocab":9},"us":{"a":[[1]]},)"
      R"("setting":{"device":"sm_90","gpu":"G","sm_count":1,"versions":{},"code":"0","seeds":2,"repeats":5}})";
  const fs::path path = scratch.write("times", old);
  const tune::Setting first = tune::TimingsFile(path, registry).latest_setting(op).value();
  tune::Setting second = first;
  second.gpu = "Another";
  const auto add = [&](const char* batch, const char* id, const tune::Setting& setting) {
    const Shape shape =
        parse_shape_words({"input=probs", batch, "vocab=9", "sigma=0.1"}, registry, "sampling");
    tune::TimingsFile(path, registry).add({shape, {{id, {{2.5}}}}, {}}, setting);
    const tune::TimingsFile reopened(path, registry);
    const tune::Timings* found = reopened.find(shape, setting);
    CHECK((found != nullptr && found->samples.contains(id)));
    return split(read_file(path), "\n").size();
  };
  CHECK(add("batch=2", "probs_pair", first) == 3);
  CHECK(add("batch=3", "probs_four", first) == 4);
  CHECK(add("batch=4", "a_new_one", first) == 6);
  CHECK(add("batch=5", "probs_four", second) == 8);
  CHECK(read_file(path).starts_with(old));
  CHECK(tune::TimingsFile(path, registry).shapes_in(op, first).size() == 4);
}

}  // namespace ingot::test
