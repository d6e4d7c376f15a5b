#include <sys/resource.h>

#include <thread>

#include "runtime/base/stopwatch.h"
#include "runtime/inspect/shape_file.h"
#include "tests/support/catch.h"
#include "tests/support/file_faults.h"
#include "tests/support/toy.h"

namespace ingot::test {
namespace {

struct RecordingFixture : ToyFixture {
  RecordingFixture() { options.record_shapes = file; }

  static void note(Engine& engine, const FeatureValues& given) {
    const Operator& op = engine.registry().named("toy");
    FeatureValues completed = given;
    op.check_and_complete(completed);
    engine.record(op, given, completed);
  }

  static std::string line_of(std::size_t rows) {
    return R"({"op": "toy", "rows": )" + std::to_string(rows) + R"(, "width": 64, "mode": "exact"})" + "\n";
  }

  [[nodiscard]] std::size_t lines() const { return split(read_file(file), "\n").size(); }

  std::string file = scratch / "shapes.jsonl";
};

}  // namespace

TEST_CASE_METHOD(RecordingFixture,
                 "a recording holds each shape once, with its defaults and only the hints that were given") {
  const auto engine = start();
  FeatureValues hinted = toy_call(5);
  hinted[kHint] = 2;
  for (const FeatureValues& call : {toy_call(5), hinted, toy_call(5), hinted}) note(*engine, call);
  CHECK(read_file(file) == R"({"op": "toy", "rows": 5, "width": 64, "mode": "exact"}
{"op": "toy", "rows": 5, "width": 64, "mode": "exact", "hint": 2}
)");
}

TEST_CASE_METHOD(RecordingFixture, "a recording grows with neither threads, ranks nor restarts") {
  const auto serve = [&] {
    const auto engine = start();
    std::vector<std::jthread> threads;
    while (threads.size() < 3) {
      threads.emplace_back([&] {
        for (int rows = 0; rows < 200; ++rows) note(*engine, toy_call(rows));
      });
    }
    return 0;
  };
  for (int start = 0; start < 2; ++start) {
    for (const pid_t child : {spawn(serve), spawn(serve), spawn(serve)}) CHECK(wait_for(child) == 0);
    CHECK(lines() == 200);
  }
  CHECK(read_shapes(file, start()->registry(), "").size() == 200);
}

TEST_CASE_METHOD(RecordingFixture, "a recording never goes into a file that holds something else") {
  const std::string other = GENERATE(as<std::string>{}, toy_table(""), "[\n{\"op\": \"toy\"}]", "notes",
                                     R"({"schema": 1, "op": "toy", "rules": []})");
  scratch.write("shapes.jsonl", other);
  check_error(error_of([&] { (void)start(); }), ErrorCode::invalid_argument, {"'record_shapes'", file});
  CHECK(read_file(file) == other);
  options.record_shapes = scratch / "no-folder/shapes.jsonl";
  check_error(error_of([&] { (void)start(); }), ErrorCode::invalid_argument, {"No such file"});
}

TEST_CASE_METHOD(RecordingFixture,
                 "C8: a full disk costs a recording shapes and one warning, and leaves it readable") {
  const auto engine = start();
  note(*engine, toy_call(1));
  const std::string before = read_file(file);
  CHECK(wait_for(spawn([&] {
          const rlimit half_a_line{before.size() + 20, before.size() + 20};
          ::setrlimit(RLIMIT_FSIZE, &half_a_line);
          note(*engine, toy_call(2));
          return static_cast<int>(log.messages(LogLevel::warning).size());
        })) == 1);
  {
    const FaultScope fault(FileFault::disk_full);
    for (const int rows : {3, 4}) note(*engine, toy_call(rows));
  }
  CHECK(log.messages(LogLevel::warning).size() == 1);
  CHECK(read_file(file) == before);
}

TEST_CASE_METHOD(RecordingFixture, "a recording stops at its limit, whoever filled it, and says so") {
  std::string earlier;
  for (std::size_t rows = 5; rows < ShapeRecorder::kMostShapes; ++rows) earlier += line_of(rows);
  scratch.write("shapes.jsonl", earlier);
  const auto engine = start();
  for (int rows = 0; rows < 10; ++rows) note(*engine, toy_call(rows, 8));
  CHECK(lines() == ShapeRecorder::kMostShapes);
  CHECK(log.messages(LogLevel::warning).size() == 1);
}

TEST_CASE_METHOD(RecordingFixture,
                 "a recording is mended after a torn line, and starts anew when it is moved away") {
  const std::string whole = line_of(1);
  const std::size_t kept = GENERATE(1U, 20U, 54U);
  scratch.write("shapes.jsonl", line_of(2) + whole.substr(0, kept));
  const auto engine = start();
  note(*engine, toy_call(3));
  CHECK(read_file(file) == line_of(2) + (kept + 1 == whole.size() ? whole : "") + line_of(3));
  fs::rename(file, scratch / "old.jsonl");
  note(*engine, toy_call(2));
  CHECK(read_file(file) == line_of(2));
}

TEST_CASE_METHOD(RecordingFixture, "repeated lines do not count towards the limit on a shape file") {
  std::string repeats;
  std::size_t count = 0;
  // Long lines make it quick.
  for (; repeats.size() <= kMaxFileBytes; ++count) repeats += line_of(count % 7).insert(13, 4000, ' ');
  scratch.write("shapes.jsonl", repeats);
  CHECK(read_shapes(file, start()->registry(), "").size() == 7);
  scratch.write("shapes.jsonl", repeats + "{\"op\": \"troy\"}\n");
  check_error(error_of([&] { read_shapes(file, start()->registry(), ""); }), ErrorCode::invalid_file,
              {":" + std::to_string(count + 1) + ":", "troy"});
}

TEST_CASE_METHOD(RecordingFixture, "a recording on a hung file system holds up one call") {
  patience = std::chrono::seconds(1);
  const auto engine = start();
  const Stopwatch stopwatch;
  {
    const FaultScope fault(FileFault::writes_hang);
    for (int rows = 0; rows < 100; ++rows) note(*engine, toy_call(rows));
  }
  CHECK(stopwatch.seconds() < 3);
  CHECK(contains(join(log.messages(LogLevel::warning)), "does not answer"));
}

}  // namespace ingot::test
