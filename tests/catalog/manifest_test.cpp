#include "runtime/catalog/manifest.h"

#include "runtime/catalog/proof.h"
#include "tests/support/catch.h"
#include "tests/support/toy.h"

namespace ingot::test {

TEST_CASE("a manifest gives each program its launch shape for each target") {
  const Manifest manifest = Manifest::load(toy_sources(), std::string(kToyManifest));
  const Program& program = *manifest.find("anywhere");
  CHECK(program.source == kToyKernel);
  CHECK(program.build_for(Target::sm_107a)->threads == 192);
  CHECK(program.build_for(Target::sm_100f)->threads == 256);
  CHECK(manifest.find("family")->build_for(Target::sm_100a) == nullptr);
}

TEST_CASE("a faulty manifest is refused with its file, line and cause") {
  const auto [sound, faulty, cause] = GENERATE(table<std::string, std::string, std::string>({
      {R"("id": "family")", R"("id": "anywhere")", ":14: program 'anywhere' appears twice"},
      {R"("id": "family")", R"("id": "../up")", "letters, digits and underscores"},
      {"kernel.cuh", "absent.cuh", "no file toy/absent.cuh"},
      {"sm_103a", "sm_120a", "unknown target 'sm_120a'"},
      {R"("threads": 64)", R"("threads": 2048)", "from 32 to 1024"},
      {"200000", "300000", "from 0 to 232448"},
      {R"("limits": {"width")", R"("limits": {"widht")", "did you mean 'width'"},
      {R"("rows": {)", R"("device": {)", "'device' is reserved"},
      {R"("schema": 1)", R"("schema": 2)", "needs a newer Ingot"},
  }));
  SourceTree sources = toy_sources();
  std::string text(sources[kToyManifest]);
  text.replace(text.find(sound), sound.size(), faulty);
  sources[kToyManifest] = text;
  const Error error = error_of([&] { Manifest::load(sources, std::string(kToyManifest)); });
  check_error(error, ErrorCode::invalid_file, {"toy/manifest.json:", cause});
}

TEST_CASE("a status holds only for the source or the code that was recorded, and a run never lowers it") {
  const Program program = *Manifest::load(toy_sources(), std::string(kToyManifest)).find("anywhere");
  const Build& build = program.builds.front();
  ProofRecord written;
  written.vouch(program, build, {"aa", "modelled", "GPU"});
  CHECK(written.status(program, build, "ab") == "compiled");
  written.vouch(program, build, {"aa", "ran", "GPU", "13.0", "cc"});
  written.vouch(program, build, {"aa", "modelled", "GPU"});

  ProofRecord record(written.text());
  CHECK(record.status(program, build, "aa") == "ran");
  CHECK(record.status(program, build, "ab", "cc") == "ran");
  CHECK(record.status(program, build, "ab", "cd") == "compiled");
  CHECK(record.status(program, program.builds.back(), "aa") == "compiled");
  record.vouch(program, build, {"ab", "modelled", "GPU"});
  CHECK(record.status(program, build, "aa", "cc") == "compiled");
}

}  // namespace ingot::test
