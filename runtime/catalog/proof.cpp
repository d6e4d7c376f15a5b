#include "runtime/catalog/proof.h"

#include "runtime/base/json.h"

namespace ingot {

ProofRecord::ProofRecord(std::string_view text) {
  const Json root = Json::parse(text, std::string(kProofPath));
  root.require_schema(1);
  for (const Json& record : root.at("records").array()) {
    statuses_[record.at("key").string()] = record.at("status").string();
  }
}

std::string ProofRecord::status(const std::string& key) const {
  const auto found = statuses_.find(key);
  return found != statuses_.end() ? found->second : "compiled";
}

}  // namespace ingot
