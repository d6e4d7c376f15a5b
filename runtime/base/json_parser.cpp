// Builds Json values from nlohmann/json's events, adding the lines that its own values lack.
#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/base/input_limits.h"
#include "runtime/base/json.h"

namespace ingot {
namespace {

// The library quotes all that it has read since the last string or number.
constexpr std::size_t kLongestQuote = 60;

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
      // A byte-order mark is taken only at the very start of a value, and joined files have one on a later
      // line.
      position_ = std::find_if(position_, end_, [](char letter) { return letter != '\r' && letter != '\n'; });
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
    if (name.size() > kMaxKeyBytes)
      reject(line(), fmt::format("a key is longer than {} bytes", kMaxKeyBytes));
    if (!open_.back().keys.insert(name).second) {
      reject(line(), fmt::format("key '{}' appears twice; remove this or the one on line {}", name,
                                 open_.back().value->at(name).line()));
    }
    open_.back().next_key = std::move(name);
    return true;
  }

  bool parse_error(std::size_t /*offset*/, const std::string& token, const nlohmann::json::exception& error) {
    if (open_.empty() && only_blanks_remain()) return false;
    std::string message = error.what();
    // The library's own position restarts with each value of a sequence.
    if (const std::size_t cause = message.find(" - "); cause != std::string::npos)
      message.erase(0, cause + 3);
    if (const std::string advice = advice_on(message); !advice.empty()) reject(line(), advice);
    if (token.size() > kLongestQuote) {
      if (const std::size_t quote = message.find(token); quote != std::string::npos)
        message.replace(quote, token.size() - kLongestQuote, "...");
    }
    reject(line(), "not valid JSON: " + message);
  }

 private:
  struct Container {
    Json* value;
    std::string next_key;
    std::set<std::string> keys;
  };

  bool add(Kind kind, double number = 0, std::string text = {}) {
    if (++value_count_ > kMaxJsonValues)
      reject(line(), fmt::format("there are more than {} values", kMaxJsonValues));
    Json& value = (open_.empty() ? values_ : open_.back().value->children_).emplace_back();
    value.kind_ = kind;
    value.number_ = number;
    value.string_ = std::move(text);
    value.file_ = file_;
    value.line_ = line();
    if (!open_.empty()) value.key_ = open_.back().next_key;
    if (kind == Kind::array || kind == Kind::object) {
      if (open_.size() == kMaxJsonDepth)
        reject(line(), fmt::format("values nest more than {} deep", kMaxJsonDepth));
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

  // For the slips that people make; otherwise empty. A closing bracket is unexpected only after a comma.
  [[nodiscard]] std::string advice_on(std::string_view message) const {
    const bool in_array = !open_.empty() && open_.back().value->is_array();
    if (in_array && message.starts_with("unexpected ']'")) return "remove the comma before ']'";
    if (message == "unexpected '}'; expected string literal") return "remove the comma before '}'";
    if (open_.empty() && message.starts_with("unexpected ','"))
      return "remove the comma, which is outside any list";
    if (message.starts_with("invalid literal") && position_[-1] == '#')
      return "comments start with //, not with #";
    return {};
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
  std::size_t value_count_ = 0;
  std::vector<Json> values_;
  std::vector<Container> open_;
};

std::vector<Json> Json::parse_sequence(std::string_view text, const std::string& file) {
  return Builder(text, file).parse();
}

Json Json::parse(std::string_view text, const std::string& file) {
  if (text.size() > kMaxDocumentBytes) {
    throw FileError(Problem{file, 0, {}, fmt::format("it is larger than {} MiB", kMaxDocumentBytes >> 20)});
  }
  std::vector<Json> values = parse_sequence(text, file);
  if (values.empty()) throw FileError(Problem{file, 0, {}, "the file is empty"});
  if (values.size() > 1) values[1].reject("a second value follows the first; the file must hold only one");
  return std::move(values.front());
}

}  // namespace ingot
