#include "torchtitan_cpp/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <exception>
#include <memory>

#include "torchtitan_cpp/base/shared_library.h"

namespace titan {
namespace {

constexpr int kMostRedirects = 10;
constexpr long kConnectSeconds = 20;
constexpr long kStallSeconds = 60;

struct Curl {
  SharedLibrary library{"libcurl.so.4", "downloading"};
  decltype(curl_easy_init)* easy_init = TITAN_FIND_FUNCTION(library, curl_easy_init);
  decltype(curl_easy_cleanup)* easy_cleanup = TITAN_FIND_FUNCTION(library, curl_easy_cleanup);
  decltype(curl_easy_setopt)* easy_setopt = TITAN_FIND_FUNCTION(library, curl_easy_setopt);
  decltype(curl_easy_getinfo)* easy_getinfo = TITAN_FIND_FUNCTION(library, curl_easy_getinfo);
  decltype(curl_easy_perform)* easy_perform = TITAN_FIND_FUNCTION(library, curl_easy_perform);
  decltype(curl_easy_strerror)* easy_strerror = TITAN_FIND_FUNCTION(library, curl_easy_strerror);
  decltype(curl_url)* url = TITAN_FIND_FUNCTION(library, curl_url);
  decltype(curl_url_cleanup)* url_cleanup = TITAN_FIND_FUNCTION(library, curl_url_cleanup);
  decltype(curl_url_set)* url_set = TITAN_FIND_FUNCTION(library, curl_url_set);
  decltype(curl_url_get)* url_get = TITAN_FIND_FUNCTION(library, curl_url_get);
  decltype(curl_free)* free = TITAN_FIND_FUNCTION(library, curl_free);
  CURLcode started = TITAN_FIND_FUNCTION(library, curl_global_init)(CURL_GLOBAL_DEFAULT);
};

const Curl& curl() {
  static const Curl loaded;
  check(loaded.started == CURLE_OK, "libcurl cannot start");
  return loaded;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

// "https://huggingface.co:443", by the parser that also chooses where to connect. Empty for a broken URL.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl().url(), curl().url_cleanup);
  if (curl().url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl().url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl().free);
    return lower_case(text == nullptr ? "" : text);
  };
  return fmt::format("{}://{}:{}", part(CURLUPART_SCHEME), part(CURLUPART_HOST), part(CURLUPART_PORT));
}

// One request and its response, without following a redirect.
class Exchange {
 public:
  Exchange(const HttpRequest& request, HttpResponse& response) : request_(&request), response_(&response) {
    check(handle_ != nullptr, "libcurl cannot start a request");
  }

  // Returns where it redirects to, or nothing.
  std::string perform(const std::string& url, bool with_token) {
    configure(url, with_token);
    const CURLcode result = curl().easy_perform(handle_.get());
    if (fault_) std::rethrow_exception(fault_);
    if (request_->stop.stop_requested()) fail("the download was stopped");
    const char* reason = message_[0] != '\0' ? message_.data() : curl().easy_strerror(result);
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE) {
      refuse("{} cannot be trusted: {}; CURL_CA_BUNDLE names a file of certificates", origin_of(url), reason);
    }
    if (result != CURLE_OK) throw TransferError(reason);
    start();
    const char* target = info<char*>(CURLINFO_REDIRECT_URL);
    return target != nullptr && response_->status / 100 == 3 ? target : "";
  }

 private:
  template <typename T>
  void set(CURLoption option, T value) {
    const CURLcode result = curl().easy_setopt(handle_.get(), option, value);
    check(result == CURLE_OK, "libcurl refuses its option {}: {}", static_cast<int>(option),
          curl().easy_strerror(result));
  }

  template <typename T>
  T info(CURLINFO which) {
    T value{};
    curl().easy_getinfo(handle_.get(), which, &value);
    return value;
  }

  void configure(const std::string& url, bool with_token) {
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_USERAGENT, "torchtitan_cpp");
    set(CURLOPT_NOBODY, static_cast<long>(request_->headers_only));
    if (request_->first_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", request_->first_byte).c_str());
    if (with_token) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request_->token.c_str());
    }
    // The curl program and Python read these, but the library does not.
    for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
      const char* file = std::getenv(variable);
      if (file != nullptr && *file != '\0') set(CURLOPT_CAINFO, file);
    }
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, kStallSeconds);
    set(CURLOPT_BUFFERSIZE, 1L << 18);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_ERRORBUFFER, message_.data());
    set(CURLOPT_HEADERFUNCTION, &receive<&Exchange::take_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &receive<&Exchange::take_body>);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_XFERINFOFUNCTION, &wants_to_stop);
    set(CURLOPT_XFERINFODATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
  }

  // No exception may pass through libcurl.
  template <void (Exchange::*Take)(std::string_view)>
  static size_t receive(char* bytes, size_t /*one*/, size_t count, void* self) {
    auto* exchange = static_cast<Exchange*>(self);
    try {
      (exchange->*Take)({bytes, count});
      return count;
    } catch (...) {
      exchange->fault_ = std::current_exception();
      return count + 1;
    }
  }

  static int wants_to_stop(void* self, curl_off_t /*unused*/, curl_off_t /*unused*/, curl_off_t /*unused*/,
                           curl_off_t /*unused*/) {
    return static_cast<Exchange*>(self)->request_->stop.stop_requested() ? 1 : 0;
  }

  void take_header(std::string_view line) {
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    const size_t begin = line.find_first_not_of(" \t\r\n", colon + 1);
    if (begin == std::string_view::npos) return;
    response_->headers[lower_case(line.substr(0, colon))] =
        line.substr(begin, line.find_last_not_of(" \t\r\n") + 1 - begin);
  }

  void take_body(std::string_view bytes) {
    start();
    if (response_->status / 100 == 2 && request_->on_body) request_->on_body(bytes);
  }

  void start() {
    if (response_->status != 0) return;
    response_->status = info<long>(CURLINFO_RESPONSE_CODE);
    response_->retry_after_seconds = info<curl_off_t>(CURLINFO_RETRY_AFTER);
    if (response_->status / 100 == 2 && request_->on_start) request_->on_start(*response_);
  }

  const HttpRequest* request_;
  HttpResponse* response_;
  std::array<char, CURL_ERROR_SIZE> message_{};
  std::exception_ptr fault_;
  std::unique_ptr<CURL, void (*)(CURL*)> handle_{curl().easy_init(), curl().easy_cleanup};
};

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  return headers.contains(name) ? headers.at(name) : "";
}

std::string HttpResponse::redirect_header(const std::string& name) const {
  return redirect_headers.contains(name) ? redirect_headers.at(name) : "";
}

// Messages name origins only: a redirect's query is a signature that grants access.
HttpResponse send_request(const HttpRequest& request) {
  const std::string home = origin_of(request.url);
  if (home.empty()) refuse("{} is not a URL", request.url);
  HttpResponse response;
  std::string url = request.url;
  bool was_secure = false;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    const std::string origin = origin_of(url);
    if (!origin.starts_with("https://") && (was_secure || !origin.starts_with("http://"))) {
      refuse("{} redirects to \"{}\", which is not safe to follow", request.url, origin);
    }
    was_secure = origin.starts_with("https://");
    url = Exchange(request, response).perform(url, origin == home && !request.token.empty());
    if (url.empty()) return response;
    response.redirect_headers.merge(response.headers);
    response.headers.clear();
    response.status = 0;
  }
  refuse("{} redirects more than {} times", request.url, kMostRedirects);
}

std::string percent_encode(std::string_view text, bool keeps_slashes) {
  std::string encoded;
  for (const unsigned char c : text) {
    const bool stays =
        std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_' || (c == '/' && keeps_slashes);
    encoded += stays ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return encoded;
}

}  // namespace titan
