// The runtime handle, which owns the route tables, the cache and all loaded code.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/error.h"
#include "ingot/export.h"
#include "ingot/log.h"

struct CUstream_st;  // what both cudaStream_t and CUstream point to

namespace ingot {

class Engine;

// The environment variable named beside a field fills it if it is empty, or extends it if it is a list.
struct RuntimeOptions {
  // The one writable cache root. INGOT_CACHE_DIR, then $XDG_CACHE_HOME/ingot, then ~/.cache/ingot.
  std::string cache_dir{};
  // Searched after cache_dir, and never written. INGOT_READONLY_CACHE_DIRS, separated by colons.
  std::vector<std::string> readonly_cache_dirs{};
  // Route tables that go before the built-in ones, the first foremost. INGOT_ROUTES, likewise.
  std::vector<std::string> route_files{};
  // NVRTC's library file; searched for if empty. INGOT_NVRTC.
  std::string nvrtc{};
  // Refuse a program that is not cached instead of compiling it. INGOT_NO_COMPILE=1.
  bool no_compile = false;
  // Receives every message. Without it warnings go to standard error, and with INGOT_VERBOSE=1 all do.
  LogCallback log{};
  // The CUDA driver's library file. INGOT_DRIVER, then libcuda.so.1.
  std::string driver{};
  // False ignores the INGOT_* variables.
  bool use_environment = true;
  // Folders that each hold an operator of the user's own. INGOT_OPERATORS, separated by colons.
  std::vector<std::string> operator_dirs{};
  // Each distinct shape that is served is appended to this shape file. INGOT_RECORD_SHAPES.
  std::string record_shapes{};
  // Makes every GEMM call `batch_invariant`, whatever its arguments say, and keeps large all-reduces from
  // NCCL. INGOT_BATCH_INVARIANT=1.
  bool batch_invariant = false;
  // Loads cached code that any user can write, instead of passing over it.
  // INGOT_ALLOW_WORLD_WRITABLE_CACHE=1.
  bool allow_world_writable_cache = false;
};

// The device of the calling thread's current CUDA context, or device 0 if it has none.
inline constexpr int kCurrentDevice = -1;

// Where and how one call runs.
struct Launch {
  int device = kCurrentDevice;
  CUstream_st* stream = nullptr;
  // Programmatic dependent launch: the kernel sets itself up while its predecessor on the stream
  // finishes, and touches no memory before that.
  bool pdl = false;
  // Leaves the other SMs to other work; 0 takes all. A program needs at least one cluster.
  int max_sms = 0;
  // Runs this program instead of the table's choice, or refuses the call.
  std::string_view program{};
  // Lets the next kernel on the stream start before this call has finished, if that one is a dependent
  // launch. It must then wait before it reads. By default this follows `pdl`.
  std::optional<bool> release_early{};
};

struct Counters {
  std::uint64_t hits = 0;    // programs found in the disk cache
  std::uint64_t misses = 0;  // programs not found there
  std::uint64_t compiles = 0;
  std::uint64_t compile_failures = 0;
  std::uint64_t loads = 0;            // programs loaded onto a device
  std::uint64_t fallbacks = 0;        // calls that a matching rule's first program could not run
  std::uint64_t damaged_entries = 0;  // cache entries that failed their check
  double compile_seconds = 0;
  double load_seconds = 0;         // in the driver
  std::uint64_t invalid_data = 0;  // how often kernels have met bad data so far; check() says what it was
};

struct LoadedProgram {
  int device = 0;
  std::string op;
  std::string program;
  std::string target;
  std::string key;        // of its cache entry
  bool compiled = false;  // by this runtime, rather than found in the cache
  double seconds = 0;     // from first asking for it until it could be launched
};

// As the options of `ingot prewarm`.
struct PrewarmRequest {
  std::string arch{};    // such as "sm_90,sm_100"; empty for this host's GPUs
  std::string op{};      // empty for all
  std::string shapes{};  // a shape file; empty for every program
  int jobs = 0;          // compiles at once; 0 for what the CPU and memory limits allow
  bool check = false;    // compile nothing, and fail if anything is missing
};

// Any thread may use a runtime, on any device, at any time. It works in each device's primary context,
// and leaves the thread's current context as it found it. Destroy it only after its kernels have
// finished and the graphs that captured them are gone.
class INGOT_API Runtime {
 public:
  // Reads and checks the route tables and the user's operators. Opens neither the driver nor NVRTC.
  explicit Runtime(const RuntimeOptions& options = {});
  ~Runtime();
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  Runtime(Runtime&&) noexcept;
  Runtime& operator=(Runtime&&) noexcept;

  // Loads every program of the operator, or of all, that the device can run, compiling those that are
  // not cached. After it, every call is only a launch. If one fails, the rest are loaded before it throws.
  // "OP/PROGRAM" loads only that one.
  void preload(int device = kCurrentDevice, std::string_view op = {});

  // These three need no GPU if they are given an architecture. Each returns the JSON that the command of
  // its name prints. prewarm() does all that it can before it throws.
  std::string prewarm(const PrewarmRequest& request = {});
  [[nodiscard]] std::string dump_routes(std::string_view op = {}, std::string_view arch = {});
  // `shape` is such as "m=4096 n=512 k=7168 groups=8".
  [[nodiscard]] std::string explain_route(std::string_view op, std::string_view shape,
                                          std::string_view arch = {});

  // Waits for the devices that the runtime has used. Throws Error(invalid_data), naming each operator and
  // cause, if kernels have met bad data since the last check. The outputs that depended on it are NaN, or -1.
  void check();

  [[nodiscard]] Counters counters() const;
  [[nodiscard]] std::vector<LoadedProgram> loaded_programs() const;

 private:
  friend Engine& engine_of(Runtime& runtime);
  std::shared_ptr<Engine> engine_;
};

// "major.minor.patch"
INGOT_API const char* version() noexcept;

}  // namespace ingot
