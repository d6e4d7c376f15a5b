// Builds Json values from nlohmann/json's events, adding the lines that its own values lack.
#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/base/json.h"

namespace ingot {
namespace {

constexpr std::size_t kMaxDepth = 32;

// An iterator whose position the parser's client can see.
struct SharedCursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  const char** position;

  reference operator*() const { return **position; }
  SharedCursor& operator++() {
    ++*position;
    return *this;
  }
  bool operator==(const SharedCursor& other) const { return *position == *other.position; }
};

}  // namespace

class Json::Builder {
 public:
  Builder(std::string_view text, const std::string& file)
      : file_(std::make_shared<const std::string>(file)),
        begin_(text.data()),
        position_(begin_),
        end_(begin_ + text.size()),
        counted_(begin_),
        after_last_value_(begin_) {}

  std::vector<Json> parse() && {
    // The parser would take a NUL for the end of the text.
    if (std::find(begin_, end_, '\0') != end_) {
      reject(0, "this is not UTF-8 text; if it is UTF-16, save it as UTF-8");
    }
    while (nlohmann::json::sax_parse(SharedCursor{&position_}, SharedCursor{&end_}, this,
                                     nlohmann::json::input_format_t::json, /*strict=*/false,
                                     /*ignore_comments=*/true)) {
      after_last_value_ = position_;
    }
    return std::move(values_);
  }

  bool null() { return add(Kind::null); }
  bool boolean(bool value) { return add(Kind::boolean, value ? 1 : 0); }
  bool number_integer(std::int64_t value) { return add(Kind::number, static_cast<double>(value)); }
  bool number_unsigned(std::uint64_t value) { return add(Kind::number, static_cast<double>(value)); }
  bool number_float(double value, const std::string& /*text*/) { return add(Kind::number, value); }
  bool string(std::string& value) { return add(Kind::string, 0, std::move(value)); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_object(std::size_t /*size*/) { return add(Kind::object); }
  bool start_array(std::size_t /*size*/) { return add(Kind::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    if (!open_.back().keys.insert(name).second) reject(line(), fmt::format("key '{}' appears twice", name));
    open_.back().next_key = std::move(name);
    return true;
  }

  bool parse_error(std::size_t /*offset*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    if (open_.empty() && only_blanks_remain()) return false;
    if (after_trailing_comma()) reject(line(), fmt::format("remove the comma before '{}'", position_[-1]));
    // The library's own position restarts with each value of a sequence.
    const std::size_t cause = message.find(" - ");
    reject(line(), fmt::format("not valid JSON: {}",
                               message.substr(cause == std::string_view::npos ? 0 : cause + 3)));
  }

 private:
  struct Container {
    Json* value;
    std::string next_key;
    std::set<std::string> keys;
  };

  bool add(Kind kind, double number = 0, std::string text = {}) {
    Json& value = (open_.empty() ? values_ : open_.back().value->children_).emplace_back();
    value.kind_ = kind;
    value.number_ = number;
    value.string_ = std::move(text);
    value.file_ = file_;
    value.line_ = line();
    if (!open_.empty()) value.key_ = open_.back().next_key;
    if (kind == Kind::array || kind == Kind::object) {
      if (open_.size() == kMaxDepth) reject(line(), fmt::format("values nest more than {} deep", kMaxDepth));
      open_.push_back({&value, value.key_, {}});
    }
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  // The last character read does not count: it may be the newline that ended a number.
  int line() {
    for (; position_ - counted_ > 1; ++counted_) line_ += *counted_ == '\n' ? 1 : 0;
    return line_;
  }

  // White space and comments, and nothing else, can stand before a value.
  [[nodiscard]] bool only_blanks_remain() const {
    return nlohmann::json::accept(std::string(after_last_value_, end_) + "\n0", /*ignore_comments=*/true);
  }

  [[nodiscard]] bool after_trailing_comma() const {
    std::string_view read(begin_, static_cast<std::size_t>(position_ - begin_));
    if (!read.ends_with('}') && !read.ends_with(']')) return false;
    read.remove_suffix(1);
    return read.substr(0, read.find_last_not_of(" \t\r\n") + 1).ends_with(',');
  }

  [[noreturn]] void reject(int at_line, std::string cause) const {
    throw FileError(Problem{*file_, at_line, {}, std::move(cause)});
  }

  std::shared_ptr<const std::string> file_;
  const char* begin_;
  const char* position_;
  const char* end_;
  const char* counted_;
  const char* after_last_value_;
  int line_ = 1;
  std::vector<Json> values_;
  std::vector<Container> open_;
};

std::vector<Json> Json::parse_sequence(std::string_view text, const std::string& file) {
  return Builder(text, file).parse();
}

Json Json::parse(std::string_view text, const std::string& file) {
  std::vector<Json> values = parse_sequence(text, file);
  if (values.empty()) throw FileError(Problem{file, 0, {}, "the file is empty"});
  if (values.size() > 1) values[1].reject("a second value follows the first; the file must hold only one");
  return std::move(values.front());
}

}  // namespace ingot
