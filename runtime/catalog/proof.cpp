#include "runtime/catalog/proof.h"

#include <fmt/core.h>

#include "runtime/base/json.h"

namespace ingot {
namespace {

int strength_of(const Proof& proof) { return proof.status == "ran" ? 2 : proof.status == "modelled" ? 1 : 0; }

}  // namespace

ProofRecord::ProofRecord(std::string_view text, const std::string& file) {
  const Json root = Json::parse(text, file);
  root.require_schema(1);
  for (const Json& record : root.at("records").array()) {
    const auto at = [&](const char* key) { return record.at(key).string(); };
    proofs_[{at("op"), at("program"), at("target")}] = {
        at("key"), at("status"), at("gpu"), record.string_or_empty("nvrtc"), record.string_or_empty("code")};
  }
}

const Proof* ProofRecord::find(const Program& program, const Build& build) const {
  const auto found = proofs_.find({program.op, program.id, std::string(name_of(build.target))});
  return found != proofs_.end() ? &found->second : nullptr;
}

std::string ProofRecord::status(const Program& program, const Build& build, std::string_view key,
                                std::string_view code) const {
  const Proof* proof = find(program, build);
  const bool holds = proof != nullptr && (proof->key == key || (!code.empty() && proof->code == code));
  return holds ? proof->status : "compiled";
}

void ProofRecord::set(const Program& program, const Build& build, Proof proof) {
  proofs_[{program.op, program.id, std::string(name_of(build.target))}] = std::move(proof);
}

void ProofRecord::vouch(const Program& program, const Build& build, Proof proof) {
  const Proof* earlier = find(program, build);
  if (earlier == nullptr || earlier->key != proof.key || strength_of(*earlier) < strength_of(proof)) {
    set(program, build, std::move(proof));
  }
}

std::string ProofRecord::text() const {
  Strings lines;
  for (const auto& [name, proof] : proofs_) {
    const auto& [op, program, target] = name;
    lines.push_back(fmt::format(
        R"(    {{"op": "{}", "program": "{}", "target": "{}", "status": "{}", "gpu": "{}", "nvrtc": "{}", "code": "{}", "key": "{}"}})",
        op, program, target, proof.status, proof.gpu, proof.nvrtc, proof.code, proof.key));
  }
  return fmt::format("{{\n  \"schema\": 1,\n  \"records\": [\n{}\n  ]\n}}\n", join(lines, ",\n"));
}

}  // namespace ingot
