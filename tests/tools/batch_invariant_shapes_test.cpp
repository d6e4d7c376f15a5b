// The benchmark, and so the tuner, must make the call that a shape describes.
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tools/bench/grouped_fp8_gemm/tiled_problem.h"
#include "tools/bench/mm_fp4/tiled_problem.h"

namespace ingot::test {

TEST_CASE("a shape is benchmarked with the batch invariance that it gives") {
  Runtime runtime(shared_cache_options());
  const Registry& registry = engine_of(runtime).registry();
  for (const bool on : {false, true}) {
    Strings words = {"m=128", "n=256", "k=512"};
    if (on) words.emplace_back("batch_invariant=on");
    CHECK(bench::fp4_arguments_of(parse_shape_words(words, registry, "mm_fp4")).batch_invariant == on);
    words.emplace_back("groups=1");
    const Shape grouped = parse_shape_words(words, registry, "grouped_fp8_gemm");
    CHECK(bench::arguments_of(bench::gemm_shape_of(grouped)).batch_invariant == on);
  }
}

}  // namespace ingot::test
