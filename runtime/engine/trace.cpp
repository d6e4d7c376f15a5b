#include "runtime/engine/trace.h"

#include <nvtx3/nvToolsExt.h>

namespace ingot {
namespace {

// NVTX reads the environment on first use. That is never in a warm call, since loading has a range too.
nvtxDomainHandle_t trace_domain() {
  static nvtxDomainHandle_t domain = nvtxDomainCreateA("ingot");
  return domain;
}

}  // namespace

TraceRange::TraceRange(const char* name) {
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = sizeof(event);
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = name;
  nvtxDomainRangePushEx(trace_domain(), &event);
}

TraceRange::~TraceRange() { nvtxDomainRangePop(trace_domain()); }

}  // namespace ingot
