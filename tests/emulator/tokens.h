// PTX as words and punctuation.
#pragma once

#include <string_view>
#include <vector>

#include "tests/emulator/fault.h"

namespace ingot::emulator {

class Tokens {
 public:
  explicit Tokens(std::string_view text);

  [[nodiscard]] bool at_end() const { return position >= tokens_.size(); }
  [[nodiscard]] std::string_view peek(std::size_t ahead = 0) const;
  [[nodiscard]] u32 line() const;
  std::string_view next();
  // Takes the next token if it is that one.
  bool accept(std::string_view token);
  void expect(std::string_view token);
  void skip_past(std::string_view token);
  // An integer with an optional sign, or the bits of a floating-point number.
  u64 number();

  std::size_t position = 0;

 private:
  struct Token {
    std::string_view text;
    u32 line;
  };

  std::vector<Token> tokens_;
};

}  // namespace ingot::emulator
