#include <sys/resource.h>

#include <csignal>
#include <thread>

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

TEST_CASE_METHOD(RecordingFixture,
                 "threads and processes share a recording, whose reader drops the repeats") {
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
  for (const pid_t child : {spawn(serve), spawn(serve), spawn(serve)}) CHECK(wait_for(child) == 0);
  CHECK(lines() == 600);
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
          std::signal(SIGXFSZ, SIG_IGN);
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

TEST_CASE_METHOD(RecordingFixture, "a recording stops at its limit, and says so") {
  const auto engine = start();
  for (std::size_t rows = 0; rows < ShapeRecorder::kMostShapes + 10; ++rows) {
    note(*engine, toy_call(static_cast<double>(rows)));
  }
  CHECK(lines() == ShapeRecorder::kMostShapes);
  CHECK(log.messages(LogLevel::warning).size() == 1);
}

}  // namespace ingot::test
