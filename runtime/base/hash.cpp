// SHA-256, in the terms of FIPS 180-4.
#include "runtime/base/hash.h"

#include <array>
#include <bit>
#include <cstdint>

namespace ingot {
namespace {

using Word = std::uint32_t;
using HashState = std::array<Word, 8>;
constexpr std::size_t kBlockBytes = 64;

// The first 32 bits of the fractions of the square or cube roots of the first primes (4.2.2 and 5.3.3).
template <std::size_t count>
constexpr std::array<Word, count> root_fractions(int degree) {
  std::array<Word, count> words{};
  int prime = 1;
  for (Word& word : words) {
    for (int divisor = 0; divisor != prime;) {
      ++prime;
      for (divisor = 2; prime % divisor != 0;) ++divisor;
    }
    double root = prime;
    for (int step = 0; step < 32; ++step)  // Newton's method
      root = ((degree - 1) * root + prime / (degree == 2 ? root : root * root)) / degree;
    word = static_cast<Word>(static_cast<std::uint64_t>(root * 0x1p32));
  }
  return words;
}

constexpr HashState kInitialState = root_fractions<8>(2);
constexpr std::array<Word, 64> kRoundConstants = root_fractions<64>(3);

Word big_endian_word(const char* bytes) {
  const auto byte = [&](int index) { return Word{static_cast<unsigned char>(bytes[index])}; };
  return byte(0) << 24 | byte(1) << 16 | byte(2) << 8 | byte(3);
}

void append_big_endian(std::string& bytes, std::uint64_t value, int bits) {
  for (int shift = bits - 8; shift >= 0; shift -= 8) bytes += static_cast<char>(value >> shift);
}

// Takes the whole blocks of `bytes` (6.2.2).
void compress(HashState& state, std::string_view bytes) {
  using std::rotr;
  for (; bytes.size() >= kBlockBytes; bytes.remove_prefix(kBlockBytes)) {
    Word schedule[64];
    auto [a, b, c, d, e, f, g, h] = state;
#pragma GCC unroll 64
    for (std::size_t t = 0; t < 64; ++t) {
      if (t < 16) {
        schedule[t] = big_endian_word(bytes.data() + 4 * t);
      } else {
        const Word x = schedule[t - 15], y = schedule[t - 2];
        schedule[t] = (rotr(y, 17) ^ rotr(y, 19) ^ y >> 10) + schedule[t - 7] +
                      (rotr(x, 7) ^ rotr(x, 18) ^ x >> 3) + schedule[t - 16];
      }
      const Word t1 = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + (g ^ (e & (f ^ g))) +
                      kRoundConstants[t] + schedule[t];
      const Word t2 = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + (b ^ ((a ^ b) & (b ^ c)));
      h = g, g = f, f = e, e = d + t1, d = c, c = b, b = a, a = t1 + t2;
    }
    const HashState mixed = {a, b, c, d, e, f, g, h};
    for (std::size_t i = 0; i < state.size(); ++i) state[i] += mixed[i];
  }
}

}  // namespace

std::string sha256(std::string_view bytes) {
  HashState state = kInitialState;
  compress(state, bytes);

  // The rest, a one bit, zeros, and the length in bits, which ends a block (5.1.1).
  std::string tail(bytes.substr(bytes.size() - bytes.size() % kBlockBytes));
  tail += '\x80';
  tail.append((2 * kBlockBytes - 8 - tail.size()) % kBlockBytes, '\0');
  append_big_endian(tail, std::uint64_t{bytes.size()} * 8, 64);
  compress(state, tail);

  std::string digest;
  for (const Word word : state) append_big_endian(digest, word, 32);
  return digest;
}

std::string to_hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  for (const char byte : bytes) {
    hex += kDigits[static_cast<unsigned char>(byte) / 16];
    hex += kDigits[static_cast<unsigned char>(byte) % 16];
  }
  return hex;
}

}  // namespace ingot
