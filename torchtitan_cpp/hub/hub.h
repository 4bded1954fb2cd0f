// A client of the Hugging Face hub, or of a mirror. docs/hugging-face.md lists the variables that it reads.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>

#include "torchtitan_cpp/hub/http.h"

namespace titan {

// Every `route` is a URL's part after the endpoint, such as "/api/models/OWNER/NAME". Each request is tried
// again while its fault may pass. Safe to use from several threads at once.
class Hub {
 public:
  // Reads the environment, but sends nothing and loads no library.
  Hub();

  const std::string& home() const { return home_; }
  const std::string& cache() const { return cache_; }

  // Until the hub has answered, a connection that fails is given up within seconds, since the host probably
  // has no network. After this, it is waited for as any other fault is.
  void expect_to_connect() { is_reachable_ = true; }

  // For small answers.
  std::string get(const std::string& route);

  // The hash by which the hub's cache names a file's content: SHA-256 for large files, else Git's. Empty if
  // the server gives none.
  std::string content_hash(const std::string& route);

  // Makes `path` exist, whole, unless it does. Of the processes that want it, one downloads while the others
  // wait. It goes on from where an earlier attempt ended.
  void download(const std::string& route, const std::string& path, const std::stop_token& stop = {});

  // The same, but a file that exists is replaced unless its SHA-256 shows it to be right.
  void update(const std::string& route, const std::string& path);

 private:
  HttpResponse send(const std::string& route, HttpRequest request);
  void fetch(const std::string& route, const std::string& path, bool replaces, const std::stop_token& stop);

  // `progress` is how far the work has come. A try that gets further than any before renews the patience.
  void keep_trying(const std::string& route, const std::stop_token& stop,
                   const std::function<void()>& attempt, const std::function<int64_t()>& progress = nullptr);

  std::string token() const;

  std::string endpoint_;
  std::string home_;
  std::string cache_;
  std::atomic<bool> is_reachable_ = false;
};

// By HF_HUB_OFFLINE.
bool is_hub_offline();

// Whether it is `digits` lower-case hexadecimal digits.
bool is_hash(std::string_view text, size_t digits);

}  // namespace titan
