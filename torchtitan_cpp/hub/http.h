// One HTTP request, through libcurl.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <stop_token>
#include <string>
#include <string_view>

#include "torchtitan_cpp/base/error.h"

namespace titan {

// A fault of the network or the server, which may pass.
class TransferError : public Error {
 public:
  explicit TransferError(const std::string& message, int64_t seconds = 0)
      : Error(message), wait_seconds(seconds) {}

  int64_t wait_seconds;  // as the server asked
};

struct HttpResponse {
  int64_t status = 0;
  int64_t retry_after_seconds = 0;
  std::map<std::string, std::string> headers;           // by their names in lower case
  std::map<std::string, std::string> redirect_headers;  // of the redirects on the way; the earliest counts

  // Each is empty if there is none.
  std::string header(const std::string& name) const;
  std::string redirect_header(const std::string& name) const;
};

struct HttpRequest {
  std::string url;
  std::string token;  // goes only to the scheme, host and port of `url`, wherever redirects lead
  int64_t first_byte = 0;
  bool headers_only = false;
  std::stop_token stop;

  // Both are called only for a response that succeeds: the first once, before any of the body. They may
  // throw.
  std::function<void(const HttpResponse&)> on_start;
  std::function<void(std::string_view)> on_body;
};

// Follows redirects, but not from HTTPS to HTTP. Returns whatever status the last response has.
HttpResponse send_request(const HttpRequest& request);

// For a URL's path. Keeps "/" only if asked.
std::string percent_encode(std::string_view text, bool keeps_slashes);

}  // namespace titan
