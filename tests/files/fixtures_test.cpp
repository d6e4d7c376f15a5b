// Files of the formats that users already hold must be read whole, with the meaning that they had.
#include "jit_cache/cache.h"
#include "runtime/base/hash.h"
#include "runtime/engine/engine.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tools/tune/timings_file.h"

namespace ingot::test {
namespace {

fs::path fixture(const fs::path& name) { return fs::path(INGOT_FIXTURES) / name; }

std::string in_words(const Conditions& conditions, const Features& features) {
  return join(names_of(conditions, [&](const Condition& c) { return features[c.feature].describe(c); }));
}

std::string rule_in_words(const Rule& rule, const Operator& op) {
  return rule.id + ": " + in_words(rule.conditions, op.manifest.features) + ": " +
         join(names_of(rule.use, [](const Program* program) { return program->id; }));
}

}  // namespace

TEST_CASE("route tables of schema 1 are read whole") {
  RuntimeOptions options = shared_cache_options();
  for (const char* op : {"grouped_fp8_gemm", "mm_fp4", "allreduce_fusion"})
    options.route_files.push_back(fixture("table") / (op + std::string(".json")));
  Runtime runtime(options);
  const Registry& registry = engine_of(runtime).registry();

  const Operator& gemm = registry.named("grouped_fp8_gemm");
  CHECK(rule_in_words(gemm.rules.at(0), gemm) ==
        "down: device in [sm_90], sm_count >= 60 and <= 132, cuda >= 12.9, n in [7168], "
        "k <= 2048 and a multiple of 128, rows_per_group >= 100.5: many_rows_pair, many_rows");
  const Evidence& evidence = gemm.rules.at(0).evidence;
  CHECK(Strings{evidence.kind, evidence.note, evidence.gpu} ==
        Strings{"measured", "Two shapes.", "NVIDIA H100 PCIe"});
  CHECK(evidence.sm_count == 114);
  CHECK(in_words(evidence.versions, gemm.manifest.features) == "cuda >= 13.0 and <= 13.0");
  CHECK(evidence.times.at(0).shape == "down_m4096");
  CHECK(evidence.times.at(0).us ==
        decltype(TimedShape::us){{"many_rows_pair", 12.5}, {"a_retired_program", 14}});
  CHECK(rule_in_words(gemm.rules.at(1), gemm) ==
        "masked: layout in [masked]: swiglu_few_rows_n64, few_rows_n64");
  CHECK(gemm.rules.at(1).variants);

  const Operator& fp4 = registry.named("mm_fp4");
  CHECK(rule_in_words(fp4.rules.at(0), fp4) ==
        "cudnn: backend in [auto], m >= 512, cudnn >= 9.15 and <= 9.17: cudnn_16bit");
  CHECK(fp4.rules.at(0).evidence.versions.size() == 2);
  const Operator& allreduce = registry.named("allreduce_fusion");
  CHECK(rule_in_words(allreduce.launch_rules.at(0), allreduce) == "decode: tokens <= 16: 224x4, 512x8");
}

TEST_CASE("a manifest of schema 1 is read whole") {
  const Scratch folder;
  folder.write("manifest.json", read_file(fixture("manifest/scale.json")));
  folder.write("kernel.cuh", "");
  SourceTree sources;
  OperatorFolders folders;
  const Manifest manifest = folders.read(folder.path(), sources);
  const Features& features = manifest.features;

  CHECK(features.find("rows")->varies);
  CHECK(in_words({features.find("width")->domain}, features) == "width >= 8 and <= 4096 and a multiple of 8");
  CHECK(features.find("density")->default_value == 0.5);
  CHECK(features.find("mode")->default_value == 1.0);

  const Signature& signature = manifest.signature.value();
  CHECK(signature.joins_stream_order);
  CHECK(signature.declaration() ==
        "struct Arguments {\n  unsigned short* x;\n  const float* bias;\n  float factor;\n  long long rows;\n"
        "  long long width;\n  double density;\n  int mode;\n};\n");
  CHECK(signature.named("x").alignment == 16);
  CHECK(signature.named("bias").optional);
  CHECK(signature.named("bias").shape.value().size() == 2);
  CHECK(signature.named("factor").default_value == 1.5);

  REQUIRE(manifest.program_ids() == Strings{"tiled", "general"});
  const Program& tiled = manifest.programs.front();
  CHECK(tiled.params.at("TILE") == 8);
  CHECK(in_words(tiled.limits, features) == "width <= 1024 and a multiple of 16, mode in [fast]");
  CHECK(std::vector{tiled.grid.at(0).per_block, tiled.grid.at(1).per_block} ==
        std::vector<std::int64_t>{8, 1});
  const Build& build = tiled.builds.at(0);
  CHECK(std::vector{build.threads, build.blocks_per_sm, build.cluster, build.shared_bytes} ==
        std::vector{128, 2, 4, 1024});
  CHECK(manifest.programs.back().grid.empty());
  CHECK(manifest.programs.back().builds.at(1).target == Target::sm_100f);
}

TEST_CASE("written and recorded shape files are read whole") {
  Runtime runtime(shared_cache_options());
  const auto words_in = [&](const char* file) {
    return names_of(read_shapes(fixture("shape_file") / file, engine_of(runtime).registry(), ""),
                    [](const Shape& shape) { return shape.op->manifest.features.describe(shape.values); });
  };
  CHECK(
      words_in("written.json") ==
      Strings{"m=65152 n=512 k=4096 groups=512 alignment=128 scales=ue8m0 layout=contiguous epilogue=swiglu "
              "batch_invariant=off valid_rows=10",
              "input=logits batch=32 vocab=129280 kind=top_p type=bf16 output=tokens sigma=4 temperature=0.8 "
              "top_p=0.95"});
  CHECK(
      words_in("recorded.jsonl") ==
      Strings{"m=16 n=4096 k=7168 format=nvfp4 activations=bf16 output=bf16 backend=auto batch_invariant=off",
              "tokens=8 hidden=7168 world=4 pattern=1 type=bf16 algorithm=auto transport=peer sms=132"});
}

TEST_CASE("a timings file of either schema is read whole") {
  const char* name = GENERATE("timings/mm_fp4.timings", "timings/mm_fp4_schema2.timings");
  Runtime runtime(shared_cache_options());
  const Registry& registry = engine_of(runtime).registry();
  const Operator& op = registry.named("mm_fp4");
  const tune::TimingsFile file(fixture(name), registry);

  const tune::Setting setting = file.latest_setting(op).value();
  CHECK(setting.architecture == Architecture::sm_90);
  CHECK(Strings{setting.gpu, setting.code} == Strings{"NVIDIA H100 80GB HBM3", "def468ca5679796e"});
  CHECK(std::vector{setting.sm_count, setting.seeds, setting.repeats} == std::vector{132, 2, 5});
  CHECK(in_words(setting.versions, op.manifest.features) == "cuda >= 13.0 and <= 13.0");
  const Shape shape = file.shapes_in(op, setting).at(0);
  CHECK(shape.name == "qkv_m20");
  CHECK(op.manifest.features.describe(shape.values) == "m=20 n=3584 k=12288 format=mxfp4 activations=bf16");
  const tune::Timings* timings = file.find(shape, setting);
  REQUIRE(timings != nullptr);
  CHECK(timings->samples == decltype(timings->samples){{"few_mxfp4_bf16_m16_w4", {{25.44, 25.312}}},
                                                       {"many_mxfp4_bf16_m32_n128", {{19.68, 19.616}}}});
  CHECK(timings->wrong == Strings{"a_retired_program"});
}

TEST_CASE("a cache entry of version 1 is found in its place and read whole") {
  const std::string name = "7c98db0c150b79dd3800f9b174d7cc4b-65be0db342ad51a0.bin";
  const Scratch root;
  root.write("v1/sm_90a/" + name, read_file(fixture("cache_entry") / name));
  LogCapture log;
  Logger logger(log.callback());
  jit_cache::Cache cache({{{root.path(), false}}}, logger);

  const jit_cache::Entry entry = cache.read(cache.locate("sm_90a", name.substr(0, 32)).at(0)).value();
  CHECK(entry.id.producer == "65be0db342ad51a0");
  CHECK(entry.notes == decltype(entry.notes){{"compiler", "13.0"},
                                             {"op", "rms_norm"},
                                             {"program", "block_per_row"},
                                             {"registers", "39"},
                                             {"spill_bytes", "0"},
                                             {"stack_bytes", "0"}});
  CHECK(to_hex(sha256(entry.payload)) == "f09f3bcae82c274ba9be9ec0501996665a972c55c0e0f6360a8a65adb675500c");
}

}  // namespace ingot::test
