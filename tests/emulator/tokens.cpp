#include "tests/emulator/tokens.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <string>

namespace ingot::emulator {
namespace {

// An opcode keeps its modifiers, but each directive is a word of its own.
std::size_t word_length(std::string_view text) {
  std::size_t length = 0;
  while (length < text.size()) {
    const char next = text[length];
    if (text.substr(length).starts_with("::")) {
      length += 2;
    } else if (std::isalnum(static_cast<u8>(next)) != 0 || next == '_' || next == '$' || next == '%' ||
               (next == '.' && (length == 0 || text[0] != '.'))) {
      ++length;
    } else {
      break;
    }
  }
  return length;
}

}  // namespace

Tokens::Tokens(std::string_view text) {
  for (u32 line = 1; !text.empty();) {
    std::size_t length = 1;
    if (text.starts_with("//")) {
      length = std::min(text.find('\n'), text.size());
    } else if (text[0] == '\n') {
      ++line;
    } else if (std::isspace(static_cast<u8>(text[0])) == 0) {
      length = std::max<std::size_t>(word_length(text), 1);
      tokens_.push_back({text.substr(0, length), line});
    }
    text.remove_prefix(length);
  }
}

std::string_view Tokens::peek(std::size_t ahead) const {
  if (position + ahead >= tokens_.size()) fail("the text ends too soon");
  return tokens_[position + ahead].text;
}

u32 Tokens::line() const {
  return tokens_.empty() ? 0 : tokens_[std::min(position, tokens_.size() - 1)].line;
}

std::string_view Tokens::next() {
  const std::string_view token = peek();
  ++position;
  return token;
}

bool Tokens::accept(std::string_view token) {
  if (peek() != token) return false;
  ++position;
  return true;
}

void Tokens::expect(std::string_view token) {
  if (!accept(token)) fail("expected %s, not %s", std::string(token).c_str(), std::string(peek()).c_str());
}

void Tokens::skip_past(std::string_view token) {
  while (next() != token) continue;
}

u64 Tokens::number() {
  const bool negative = accept("-");
  const std::string word(next());
  const bool floating = word.size() > 2 && word[0] == '0' && std::string_view("fFdD").find(word[1]) < 4;
  char* end = nullptr;
  const u64 value = std::strtoull(word.c_str() + (floating ? 2 : 0), &end, floating ? 16 : 0);
  if (*end != '\0' && std::string_view(end) != "U") fail("unknown number %s", word.c_str());
  return negative ? 0 - value : value;
}

}  // namespace ingot::emulator
