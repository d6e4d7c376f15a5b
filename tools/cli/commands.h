// The subcommands of `ingot`. Each returns the exit status, or throws Error.
#pragma once

#include <cstdint>
#include <string>

#include "ingot/runtime.h"
#include "runtime/base/text.h"

namespace ingot::cli {

inline constexpr int kSuccess = 0;
inline constexpr int kFailure = 1;
inline constexpr int kBadInput = 2;

// Everything that the command line can say; each command reads its share.
struct Arguments {
  RuntimeOptions runtime;
  bool json = false;
  bool verbose = false;
  Strings architectures;
  std::string op;
  std::string shapes;
  std::string model;
  int ranks = 1;
  Strings words;
  int jobs = 0;
  bool check = false;

  std::string max_size;
  std::string older_than;
  bool all = false;

  Strings names;
  Strings programs;
  std::string scale_layout = "k";
  int repeats = 15;
  int device = 0;
  std::uint64_t seed = 1;
  double dense_tflops = 0;
  bool skewed = false;

  bool html = false;
  std::string output;
  std::string timings;
  bool force = false;
  bool offline = false;
  bool extrapolate = false;
  bool audit = false;
  double threshold = 5;
  int seeds = 3;
  int rounds = 5;
};

int prewarm(const Arguments& arguments);
int programs(const Arguments& arguments);
int carry_proof(const Arguments& arguments);
int routes_dump(const Arguments& arguments);
int routes_explain(const Arguments& arguments);
int routes_check(const Arguments& arguments);
int routes_diff(const Arguments& arguments);
int cache_ls(const Arguments& arguments);
int cache_verify(const Arguments& arguments);
int cache_prune(const Arguments& arguments);
int bench(const Arguments& arguments);
int tune_routes(const Arguments& arguments);
int doctor(const Arguments& arguments);

// Tells the user, and returns the exit status.
int report_error(const Arguments& arguments, const Error& error);

}  // namespace ingot::cli
