#include "runtime/base/hash.h"

// The EVP interface reads OpenSSL's configuration and loads providers on first use, which takes longer
// than the whole of a warm first call.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

namespace ingot {

std::string sha256(std::string_view bytes) {
  std::string digest(kDigestBytes, '\0');
  SHA256_CTX context;
  SHA256_Init(&context);
  SHA256_Update(&context, bytes.data(), bytes.size());
  SHA256_Final(reinterpret_cast<unsigned char*>(digest.data()), &context);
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
