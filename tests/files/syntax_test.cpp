// Tables, manifests and shape files as people write them.
#include "runtime/inspect/shape_file.h"
#include "tests/support/catch.h"
#include "tests/support/toy.h"

namespace ingot::test {
namespace {

std::string with_every(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

// An operator's folder, and a shape file for it.
struct HandWrittenFiles : ToyFixture {
  std::map<std::string, std::string> texts = {{"manifest.json", R"({"schema": 1, "op": "own",
          "features": {"rows": {"type": "integer"}},
          "arguments": {"x": {"tensor": "float32"}},
          "programs": [
            {"id": "one", "source": "kernel.cuh", "grid": "persistent", "targets": {"sm_100a": {"threads": 32}}},
            {"id": "two", "source": "kernel.cuh", "grid": "persistent", "targets": {"sm_100a": {"threads": 64}}}]})"},
                                              {"routes.json", R"({"schema": 1, "op": "own", "rules": [
          {"id": "a//b", "env": {"device": ["sm_100"]}, "when": {"rows": {"max": 8}}, "use": ["one"]},
          {"id": "rest", "use": ["two"]}
        ]})"},
                                              {"shapes.json", R"({"op": "own", "rows": 8}
          {"op": "own", "rows": 9}
        )"},
                                              {"kernel.cuh", ""}};

  static constexpr std::string_view kChoices = "rows=8 a//b one, rows=9 rest two";

  std::string choices() {
    for (const auto& [name, text] : texts) scratch.write(name, text);
    options.operator_dirs = {scratch.path()};
    const std::unique_ptr<Engine> engine = start();
    const Environment environment{Architecture::sm_100, targets_of(Architecture::sm_100)};
    return join(names_of(read_shapes(scratch / "shapes.json", engine->registry(), ""), [&](Shape shape) {
      environment.describe_in(shape.values);
      const Route chosen = route(shape.op->rules, shape.op->manifest.features, environment, shape.values);
      return shape.name + " " + chosen.rule->id + " " + chosen.program->id;
    }));
  }
};

}  // namespace

TEST_CASE_METHOD(HandWrittenFiles, "a byte-order mark, CRLF, comments and blank lines change nothing") {
  const std::string start = GENERATE("", "\xEF\xBB\xBF", "\xEF\xBB\xBF// first\n\n");
  const std::string line_end = GENERATE("\n", "\r\n", "\r\n \t\r\n", " // \"a\": [,\n", "/* two\nlines */\n");
  for (auto& [name, text] : texts) text = with_every(text.append("\n"), "\n", line_end).insert(0, start);
  CHECK(choices() == kChoices);
}

TEST_CASE_METHOD(HandWrittenFiles, "shape files with byte-order marks may be joined") {
  texts["shapes.json"] =
      "\xEF\xBB\xBF{\"op\": \"own\", \"rows\": 8}\r\n"
      "\xEF\xBB\xBF[{\"op\": \"own\", \"rows\": 9}]\r\n";
  CHECK(choices() == kChoices);
}

TEST_CASE_METHOD(HandWrittenFiles, "tables and manifests spell architectures as the command does") {
  const std::string spelling = GENERATE("SM100A", "100a", "10.0a", "compute_100a");
  texts["manifest.json"] = with_every(texts["manifest.json"], "sm_100a", spelling);
  const std::string device = GENERATE("SM100A", "10.0", "compute_100", "100f");
  texts["routes.json"] = with_every(texts["routes.json"], "sm_100", device);
  CHECK(choices() == kChoices);
}

TEST_CASE("a list of architectures may run over lines") {
  CHECK(Platform::parse_list("9.0a;\r\n10.0a\n").back().name == "sm_100a");
}

TEST_CASE_METHOD(HandWrittenFiles, "a slip is reported with its file, line, cause and remedy") {
  const auto [file, sound, slip,
              message] = GENERATE(table<std::string, std::string, std::string, std::string>({
      {"manifest.json", "schema", "shema", ":1: 'schema' is missing (did you mean 'schema' for 'shema'?)"},
      {"manifest.json", "source", "sorce", ":5: 'source' is missing (did you mean 'source' for 'sorce'?)"},
      {"manifest.json", "tensor", "tenser", ":3: unknown key 'tenser' (did you mean 'tensor'?)"},
      {"manifest.json", "64}", "64,}", ":6: remove the comma before '}'"},
      {"manifest.json", "64}", "64}, \"100a\": {\"threads\": 32}", ":6: target sm_100a appears twice"},
      {"manifest.json", "sm_100a", "sm_100", ":5: unknown target 'sm_100' (did you mean 'sm_100a'?)"},
      {"manifest.json", "\"integer\"", R"("choice", "values": ["a", "a"])", ":2: 'values' has 'a' twice"},
      {"routes.json", "\"two\"]}", "\"two\"]}, // the last", ":4: remove the comma before ']'"},
      {"routes.json", "8}", "8, /* , */ }", ":2: remove the comma before '}'"},
      {"routes.json", "8}", "}", ":2: not valid JSON: unexpected '}'"},
      {"routes.json", "8}", "]", ":2: not valid JSON: unexpected ']'"},
      {"routes.json", "8}", "8,\n\"max\": 9}",
       ":3: key 'max' appears twice; remove this or the one on line 2"},
      {"routes.json", "when", "When", ":2: rule 'a//b': unknown key 'When' (did you mean 'when'?)"},
      {"routes.json", "\"two\"]}", "\"two\"]} # the last", ":3: comments start with //"},
      {"shapes.json", "8}", "8},", ":1: remove the comma, which is outside any list"},
      {"shapes.json", "\"op\"", "\"Op\"", ":1: 'op' is missing (did you mean 'op' for 'Op'?)"},
      {"shapes.json", "9}", "9, \"row\": 1}", ":2: unknown key 'row' (did you mean 'rows'?)"},
  }));
  texts[file] = with_every(texts[file], sound, slip);
  check_error(error_of([&] { choices(); }), ErrorCode::invalid_file, {file + message});
}

}  // namespace ingot::test
