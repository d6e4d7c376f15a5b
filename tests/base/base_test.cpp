#include "runtime/base/architecture.h"
#include "runtime/base/error.h"
#include "runtime/base/hash.h"
#include "runtime/base/json.h"
#include "runtime/base/logger.h"
#include "tests/support/catch.h"

namespace ingot::test {
namespace {

std::string targets_named_by(std::string_view arch) {
  return join(names_of(Platform::parse(arch).targets, [](Target target) { return name_of(target); }), " ");
}

std::string json_fault(std::string_view text) {
  return error_of([&] { Json::parse(text, "f.json"); }).what();
}

}  // namespace

TEST_CASE("control characters are escaped in errors and logs, and other text is left alone") {
  const std::string hostile = "a\x1b[2J\n\r\x7f\xc2\x9b\xe2\x80\xa8 é…\\";
  const std::string safe = R"(a\x1b[2J\n\x0d\x7f\u009b\u2028 é…\)";
  CHECK(printable(hostile) == safe);
  CHECK(printable(safe) == safe);
  CHECK(error_of([&] { fail(ErrorCode::internal, "{}", hostile); }).what() == safe);
  CHECK(FileError(Problem{"f", 1, hostile, "bad"}).what() == "f:1: rule '" + safe + "': bad");
  std::string logged;
  Logger([&](LogLevel /*level*/, std::string_view message) { logged = message; }).info(hostile);
  CHECK(logged == safe);
}

TEST_CASE("a device has its own target first, then its family's") {
  CHECK(targets_named_by("sm_90") == "sm_90a");
  CHECK(targets_named_by("sm_100") == "sm_100a sm_100f");
  CHECK(targets_named_by("sm_103") == "sm_103a sm_100f");
  CHECK(targets_named_by("sm_107") == "sm_107a sm_100f");
  CHECK(targets_named_by("sm_107a") == "sm_107a");
  CHECK(Platform::parse("sm_100f").devices ==
        std::vector{Architecture::sm_100, Architecture::sm_103, Architecture::sm_107});
}

TEST_CASE("architectures are read as people write them") {
  for (const char* spelling : {"sm_100a", "SM100A", "100a", "10.0a", "compute_100a"}) {
    CHECK(Platform::parse(spelling).name == "sm_100a");
  }
  const std::vector<Platform> list = Platform::parse_list("9.0, sm_103;107 sm_90");
  CHECK(names_of(list, [](const Platform& platform) { return platform.name; }) ==
        Strings{"sm_90", "sm_103", "sm_107"});
  for (const char* wrong : {"sm_80", "sm_120a", "1.00", "sm_90f", "hopper", "."}) {
    check_error(error_of([&] { Platform::parse(wrong); }), ErrorCode::invalid_argument,
                {wrong, "sm_90, sm_100, sm_103, sm_107"});
  }
  check_error(error_of([] { Platform::parse_list(" , "); }), ErrorCode::invalid_argument,
              {"no architecture"});
}

TEST_CASE("SHA-256 gives NIST's digests") {
  CHECK(to_hex(sha256("")) == "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  CHECK(to_hex(sha256("abc")) == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  CHECK(to_hex(sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq")) ==
        "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
  CHECK(to_hex(sha256(std::string(1'000'000, 'a'))) ==
        "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

TEST_CASE("SHA-256 agrees with Python's hashlib on every length up to four blocks") {
  std::string message;
  std::string digests;
  for (int byte = 255; byte >= 0; --byte) digests += sha256(message += static_cast<char>(byte));
  CHECK(to_hex(sha256(digests)) == "1e56b756f68507b758990d848bc212125d3ee60dbbcddf51d005c4235b06dcab");
}

TEST_CASE("versions order by number, not as text") {
  CHECK(*Version::parse("12.10") > *Version::parse("12.9"));
  CHECK(Version::parse("13") == Version{13, 0});
  for (const char* wrong : {"", "13.", "13.0.1", "-1", "x"}) CHECK_FALSE(Version::parse(wrong));
}

TEST_CASE("an unknown name gets a suggestion only if one is close") {
  CHECK(unknown_name("key", "wehn", {"use", "when"}) == "unknown key 'wehn' (did you mean 'when'?)");
  CHECK(unknown_name("key", "M", {"k", "m"}) == "unknown key 'M' (did you mean 'm'?)");
  CHECK(unknown_name("key", "x", {"k", "m"}) == "unknown key 'x' (known: k, m)");
}

TEST_CASE("JSON values know their lines, whatever editor saved the file") {
  const Json root = Json::parse(
      "\xEF\xBB\xBF// note\r\n{\r\n\"a\": 1\r\n,\"b\": [\r\n/* gap */\r\n2\n]}\r\n// end", "f.json");
  CHECK(root.line() == 2);
  CHECK(root.at("a").line() == 3);
  CHECK(root.at("a").number() == 1);
  CHECK(root.at("b").array().at(0).line() == 6);
  CHECK(Json::parse_sequence("{\"a\":1}\n\n{\"a\":2}\n", "f").at(1).line() == 3);
}

TEST_CASE("faults in JSON are named with their line") {
  CHECK(json_fault("{\"a\": 1,\n\"a\": 2}") ==
        "f.json:2: key 'a' appears twice; remove this or the one on line 1");
  CHECK(json_fault("[1,\n]") == "f.json:2: remove the comma before ']'");
  CHECK(json_fault(" \n") == "f.json: the file is empty");
  CHECK(json_fault("") == "f.json: the file is empty");
  CHECK(contains(json_fault("{} /* open"), "not valid JSON"));
  CHECK(contains(json_fault("{}\n{}"), "f.json:2: a second value"));
  CHECK(contains(json_fault("{\"a\":\n[1"), "f.json:2: not valid JSON"));
  CHECK(contains(json_fault("{} x"), "not valid JSON"));
  CHECK(contains(json_fault("[1e999]"), "not valid JSON"));
  CHECK(contains(json_fault(std::string_view("{\0}\0", 4)), "UTF-16"));
  CHECK(contains(json_fault(std::string(100'000, '[')), "nest more than 32 deep"));
  const Json root = Json::parse("{\n\"n\": \"7\"}", "f.json");
  check_error(error_of([&] { (void)root.at("n").number(); }), ErrorCode::invalid_file,
              {"f.json:2: 'n' must be a number, not a string"});
}

}  // namespace ingot::test
