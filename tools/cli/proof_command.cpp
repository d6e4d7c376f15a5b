// `ingot proof`.
#include "runtime/api/engines.h"
#include "runtime/base/error.h"
#include "runtime/base/files.h"
#include "runtime/catalog/proof.h"
#include "runtime/compile/machine_code.h"
#include "runtime/engine/job_limit.h"
#include "runtime/engine/prewarm.h"
#include "tools/cli/output.h"

namespace ingot::cli {
namespace {

struct Recorded {
  const Manifest& manifest;
  const Program& program;
  const Build& build;
  Proof proof;
};

// Records of programs that no longer exist are left out.
std::vector<Recorded> recorded_programs(const Registry& registry, const ProofRecord& record) {
  std::vector<Recorded> all;
  for (const Operator& op : registry.operators()) {
    for (const Program& program : op.manifest.programs) {
      for (const Build& build : program.builds) {
        if (const Proof* proof = record.find(program, build))
          all.push_back({op.manifest, program, build, *proof});
      }
    }
  }
  return all;
}

std::string code_of(ProgramStore& store, const Recorded& recorded) {
  const auto of_kernel = [&](const Program& program, const Build& build) {
    return code_digest(store.prepare(program, {&build}).cubin.bytes, program, build);
  };
  return identity_of(recorded.manifest, recorded.program, recorded.build, of_kernel);
}

}  // namespace

int carry_proof(const Arguments& arguments) {
  Runtime runtime(arguments.runtime);
  Engine& engine = engine_of(runtime);
  if (engine.settings().no_compile) refuse("--no-compile", "would let another NVRTC's code be judged");
  const std::string& file = arguments.words.front();
  const Compiler& compiler = engine.store().compiler();
  const std::string nvrtc = compiler.version().text();
  const std::string only = arguments.op.empty() ? "" : engine.registry().named(arguments.op).manifest.op;

  // An NVRTC judges the records that it made, and those that have no digest yet.
  ProofRecord record;
  std::vector<Recorded> all;
  PrewarmPlan plan;
  for (const Recorded& each : recorded_programs(engine.registry(), ProofRecord(read_file(file), file))) {
    record.set(each.program, each.build, each.proof);
    if (!only.empty() && only != each.program.op) continue;
    if (!compiler.knows(each.build.target) || (!each.proof.code.empty() && each.proof.nvrtc != nvrtc))
      continue;
    all.push_back(each);
    if (each.program.has_code()) plan.add(each.program, Platform::of(each.build.target));
  }
  run_prewarm(engine.store(), plan.jobs, {.threads = compile_job_limit(usable_cpus())});

  Report report = {{"nvrtc", nvrtc},
                   {"checked", all.size()},
                   {"carried", 0},
                   {"lost", Report::array()},
                   {"unreproduced", Report::array()}};
  for (const Recorded& each : all) {
    const Proof& old = each.proof;
    const std::string name = fmt::format("{} for {}", each.program.name(), name_of(each.build.target));
    Proof now{proof_key(engine.registry().sources(), each.manifest, each.program, each.build), old.status,
              old.gpu, nvrtc, code_of(engine.store(), each)};
    if (now.key == old.key && !old.code.empty() && now.code != old.code) {
      report["unreproduced"].push_back(name);
      continue;
    }
    if (now.key != old.key && now.code == old.code) {
      report["carried"] = report["carried"].get<int>() + 1;
    } else if (now.key != old.key) {
      if (old.status != "compiled") report["lost"].push_back(name);
      now.status = "compiled";
      now.gpu.clear();
    }
    record.set(each.program, each.build, now);
  }
  write_file_atomically(file, record.text());
  if (arguments.json) {
    print_json(report);
    return kSuccess;
  }
  for (const Report& name : report["unreproduced"])
    show("{} has the recorded source, but this NVRTC made other code of it\n", name.get<std::string>());
  for (const Report& name : report["lost"]) show("{} has new machine code\n", name.get<std::string>());
  show("{} records of NVRTC {}: {} carried over to new source, {} lost\n", all.size(), nvrtc,
       report["carried"].get<int>(), report["lost"].size());
  return kSuccess;
}

}  // namespace ingot::cli
