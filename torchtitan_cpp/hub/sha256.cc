#include "torchtitan_cpp/hub/sha256.h"

#include <openssl/evp.h>
#include <openssl/opensslv.h>

#include <array>
#include <cstdio>
#include <memory>
#include <vector>

#include "torchtitan_cpp/base/shared_library.h"

namespace titan {

std::string sha256_of_file(const std::string& path) {
#ifdef OPENSSL_SHLIB_VERSION
  static const SharedLibrary crypto(fmt::format("libcrypto.so.{}", OPENSSL_SHLIB_VERSION), "downloading");
#else
  static const SharedLibrary crypto("libcrypto.so." SHLIB_VERSION_NUMBER, "downloading");
#endif
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) fail("cannot open {} to check it", path);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(
      TITAN_FIND_FUNCTION(crypto, EVP_MD_CTX_new)(), TITAN_FIND_FUNCTION(crypto, EVP_MD_CTX_free));
  const EVP_MD* algorithm = TITAN_FIND_FUNCTION(crypto, EVP_sha256)();
  bool works =
      context && TITAN_FIND_FUNCTION(crypto, EVP_DigestInit_ex)(context.get(), algorithm, nullptr) == 1;
  const auto update = TITAN_FIND_FUNCTION(crypto, EVP_DigestUpdate);
  std::vector<char> block(size_t{1} << 20);
  while (const size_t bytes = std::fread(block.data(), 1, block.size(), file.get())) {
    works = works && update(context.get(), block.data(), bytes) == 1;
  }
  std::array<unsigned char, 32> digest{};
  works =
      works && TITAN_FIND_FUNCTION(crypto, EVP_DigestFinal_ex)(context.get(), digest.data(), nullptr) == 1;
  if (!works || std::ferror(file.get()) != 0) fail("cannot take the SHA-256 of {}", path);
  std::string hex;
  for (const unsigned char byte : digest) hex += fmt::format("{:02x}", byte);
  return hex;
}

}  // namespace titan
