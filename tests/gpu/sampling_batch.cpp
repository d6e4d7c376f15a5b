#include "tests/gpu/sampling_batch.h"

#include <algorithm>
#include <cmath>

#include "tools/bench/number_formats.h"

namespace ingot::test::sampling {
namespace {

bench::Bytes padded(const std::vector<Row>& rows, InputType type, std::size_t padding) {
  Floats all;
  for (const Row& row : rows) {
    all.insert(all.end(), row.values.begin(), row.values.end());
    all.resize(all.size() + padding, NAN);
  }
  return bench::encode(type, all);
}

template <class T>
std::vector<T> column(const std::vector<Row>& rows, T Filters::*member) {
  std::vector<T> values(rows.size());
  std::ranges::transform(rows, values.begin(), [&](const Row& row) { return row.filters.*member; });
  return values;
}

}  // namespace

std::vector<Launch> launches_of(Testbed& testbed, std::string_view prefix) {
  std::vector<Launch> launches;
  for (const Program& program : engine_of(testbed.runtime).registry().named("sampling").manifest.programs) {
    if (program.id.starts_with(prefix)) launches.push_back(testbed.pinned(program.id));
  }
  Launch& rationed = launches.emplace_back(testbed.gpu.launch());
  rationed.max_sms = 1;
  rationed.pdl = true;
  return launches;
}

Batch::Batch(Testbed& testbed, const std::vector<Row>& rows, Scores scores, InputType type,
             std::size_t padding)
    : testbed_(testbed),
      input_(testbed.gpu, padded(rows, type, padding)),
      temperature_(testbed.gpu, column(rows, &Filters::temperature)),
      top_k_(testbed.gpu, column(rows, &Filters::top_k)),
      top_p_(testbed.gpu, column(rows, &Filters::top_p)),
      min_p_(testbed.gpu, column(rows, &Filters::min_p)) {
  const std::int64_t vocabulary = std::ssize(rows.front().values);
  from = {.rows = std::ssize(rows),
          .vocabulary = vocabulary,
          .input = input_.data(),
          .scores = scores,
          .input_type = type,
          .row_stride = vocabulary + static_cast<std::int64_t>(padding)};
  if (scores == Scores::logits) from.temperature.per_row = temperature_.data<float>();
  from.top_k.per_row = top_k_.data<std::int32_t>();
  from.top_p.per_row = top_p_.data<float>();
  from.min_p.per_row = min_p_.data<float>();

  launches_ = launches_of(testbed, scores == Scores::logits ? "logits" : "probs");
}

Drawn Batch::draw(SampleArgs args, const Launch& launch, bool takes_valid) const {
  const auto count = static_cast<std::size_t>(args.indices != nullptr ? args.index_count : from.rows);
  const bench::Buffer tokens(testbed_.gpu, Tokens(count, -2));
  const bench::Buffer valid(testbed_.gpu, Flags(count, 2));
  const bench::Buffer logs(testbed_.gpu, Floats(count, 1));
  args.from = from;
  args.tokens = tokens.data();
  if (takes_valid) args.valid = valid.data<std::uint8_t>();
  args.log_probabilities = logs.data<float>();
  sample(testbed_.runtime, args, launch);
  return {tokens.download<std::int32_t>(), valid.download<std::uint8_t>(), logs.download<float>()};
}

Floats Batch::filter(const Launch& launch, Scores output) const {
  const bench::Buffer rows(testbed_.gpu,
                           static_cast<std::size_t>(from.rows * from.vocabulary) * sizeof(float));
  rows.fill(0xFE);  // neither a result nor NaN
  filter_tokens(testbed_.runtime, {.from = from, .output = rows.data(), .output_scores = output}, launch);
  return rows.download<float>();
}

}  // namespace ingot::test::sampling
