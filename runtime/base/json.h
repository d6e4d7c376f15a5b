// JSON input whose every value knows its file and line, so that a fault is reported where it stands.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/error.h"
#include "runtime/base/text.h"

namespace ingot {

// One thing wrong with a file.
struct Problem {
  std::string file;
  int line = 0;      // 0 if it concerns the whole file
  std::string rule;  // empty outside a route table's rules
  std::string cause;

  // "file:line: rule 'id': cause"
  [[nodiscard]] std::string text() const;
};

class FileError : public Error {
 public:
  explicit FileError(std::vector<Problem> problems);
  explicit FileError(Problem problem) : FileError(std::vector{std::move(problem)}) {}

  [[nodiscard]] const std::vector<Problem>& problems() const { return problems_; }

 private:
  std::vector<Problem> problems_;
};

// Accessors throw FileError if the value is of another type.
class Json {
 public:
  // A byte-order mark and comments are allowed; a repeated key is not.
  static Json parse(std::string_view text, const std::string& file);
  // Any number of values, one after another, as in JSON Lines.
  static std::vector<Json> parse_sequence(std::string_view text, const std::string& file);

  [[nodiscard]] bool is_null() const { return kind_ == Kind::null; }
  [[nodiscard]] bool is_string() const { return kind_ == Kind::string; }
  [[nodiscard]] bool is_array() const { return kind_ == Kind::array; }

  [[nodiscard]] bool boolean() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] std::int64_t integer(std::int64_t min, std::int64_t max) const;
  [[nodiscard]] const std::string& string() const;
  [[nodiscard]] const std::vector<Json>& array() const;
  // An object's values in file order; each has a key().
  [[nodiscard]] const std::vector<Json>& members() const;

  [[nodiscard]] const Json* find(std::string_view key) const;
  [[nodiscard]] const Json& at(std::string_view key) const;
  [[nodiscard]] std::string string_or_empty(std::string_view key) const;
  void allow_only(const Strings& keys) const;
  // Checks an object's "schema" member against the newest format that this build reads.
  void require_schema(int newest) const;

  // The member's name; an array's elements take the array's.
  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] int line() const { return line_; }
  [[noreturn]] void reject(std::string cause) const;

 private:
  enum class Kind { null, boolean, number, string, array, object };
  class Builder;

  void expect(Kind kind) const;

  Kind kind_ = Kind::null;
  double number_ = 0;
  std::string string_;
  std::vector<Json> children_;
  std::string key_;
  std::shared_ptr<const std::string> file_;
  int line_ = 0;
};

}  // namespace ingot
