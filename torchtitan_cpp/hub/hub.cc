#include "torchtitan_cpp/hub/hub.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <random>

#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/paths.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/hub/partial_file.h"
#include "torchtitan_cpp/hub/sha256.h"

namespace titan {
namespace {

constexpr int kTries = 14;  // over five minutes, which is the hub's window for rate limits
constexpr int kTriesToConnect = 3;
constexpr double kFirstPauseSeconds = 0.25;
constexpr double kLongestPauseSeconds = 60;
constexpr int64_t kLongestAskedPauseSeconds = 600;
constexpr size_t kLargestAnswer = size_t{64} << 20;
constexpr int64_t kLargestPlainDownload = 50'000'000'000;
constexpr size_t kSha256Digits = 64;
constexpr size_t kGitDigits = 40;

// One that is empty counts as unset.
std::string variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? otherwise : value;
}

std::string path_variable(const char* name, const std::string& otherwise) {
  return expand_home(variable(name, otherwise));
}

bool is_on(const std::string& value) {
  return value.find_first_of("1TtYy") == 0 || value == "on" || value == "ON";
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

// The number that follows `marker`, or -1.
int64_t number_after(std::string_view text, std::string_view marker) {
  int64_t number = -1;
  if (const size_t at = text.find(marker); at != std::string_view::npos) {
    std::from_chars(text.begin() + at + marker.size(), text.end(), number);
  }
  return number;
}

// The hub's own tag. That of the server it redirects to can look the same, and be another kind of hash.
std::string hash_in(const HttpResponse& response) {
  std::string tag = response.redirect_header("x-linked-etag");
  if (tag.empty()) tag = response.header("x-linked-etag");
  if (tag.empty() && !response.header("x-repo-commit").empty()) tag = response.header("etag");
  if (tag.starts_with("W/")) tag.erase(0, 2);
  std::erase(tag, '"');
  return is_hash(tag, kSha256Digits) || is_hash(tag, kGitDigits) ? tag : "";
}

// The tries at one file.
class Download {
 public:
  Download(PartialFile& file, std::string name) : file_(&file), name_(std::move(name)) {}

  HttpRequest request(const std::stop_token& stop) {
    return {.first_byte = file_->size(),
            .stop = stop,
            .on_start = [this](const HttpResponse& response) { start(response); },
            .on_body = [this](std::string_view bytes) { take(bytes); }};
  }

  [[noreturn]] void start_again(const std::string& reason) {
    file_->restart("");
    throw TransferError(reason);
  }

  void finish() {
    if (total_ >= 0 && file_->size() < total_) throw TransferError("the answer ended early");
    if (hash_.size() == kSha256Digits && sha256_of_file(file_->draft_path()) != hash_) {
      if (++mismatches_ < 2) start_again("what arrived does not have the hub's SHA-256");
      file_->restart("");
      fail("{} was downloaded twice, and still does not have the SHA-256 that the hub gives", name_);
    }
    file_->publish();
  }

 private:
  void start(const HttpResponse& response) {
    const bool is_part = response.status == 206;
    const std::string range = response.header("content-range");  // "bytes 100-199/200"
    total_ = is_part ? number_after(range, "/") : number_after(response.header("content-length"), "");
    if (total_ < 0) total_ = number_after(response.redirect_header("x-linked-size"), "");
    hash_ = hash_in(response);
    const std::string identity =
        fmt::format("{} {}", hash_.empty() ? response.header("etag") : hash_, total_);
    if (!is_part) {
      file_->restart(identity);
    } else if (identity != file_->identity() || number_after(range, " ") != file_->size()) {
      start_again("the file has changed since its first part arrived");
    }
    log_info("{} {} ({})", is_part ? "Resuming" : "Downloading", name_, describe_size());
  }

  void take(std::string_view bytes) {
    if (total_ >= 0 && file_->size() + std::ssize(bytes) > total_) start_again("the answer is too long");
    file_->append(bytes);
    if (since_report_.seconds() < 10) return;
    log_info("Downloading {} ({})", name_, describe_size());
    since_report_ = {};
  }

  std::string describe_size() const {
    const std::string total = total_ < 0 ? "an unknown size" : format_bytes(total_);
    return file_->size() == 0 ? total : fmt::format("{} of {}", format_bytes(file_->size()), total);
  }

  PartialFile* file_;
  std::string name_;
  int64_t total_ = -1;
  std::string hash_;
  int mismatches_ = 0;
  Stopwatch since_report_;
};

}  // namespace

bool is_hash(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_hub_offline() { return is_on(variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE"))); }

Hub::Hub()
    : endpoint_(variable("HF_ENDPOINT", "https://huggingface.co")),
      home_(path_variable("HF_HOME",
                          variable("XDG_CACHE_HOME", variable("HOME", ".") + "/.cache") + "/huggingface")),
      cache_(path_variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", home_ + "/hub"))) {
  if (!endpoint_.starts_with("https://") && !endpoint_.starts_with("http://")) {
    refuse("HF_ENDPOINT is \"{}\"; it must begin with https:// or http://", endpoint_);
  }
  while (endpoint_.ends_with('/')) endpoint_.pop_back();
}

std::string Hub::token() const {
  if (is_on(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return "";
  std::string token = variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN"));
  const std::string file = path_variable("HF_TOKEN_PATH", home_ + "/token");
  if (token.empty() && access(file.c_str(), R_OK) == 0) token = read_file(file);
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  token.erase(0, token.find_first_not_of(" \t\r\n"));
  if (std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c >= 0x7F; })) {
    refuse("the token in HF_TOKEN or {} has a space or another character that no token has", file);
  }
  return token;
}

HttpResponse Hub::send(const std::string& route, HttpRequest request) {
  request.url = endpoint_ + route;
  if (is_hub_offline())
    refuse("{} is needed, but HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set", request.url);
  request.token = token();
  request.on_start = [this, start = std::move(request.on_start)](const HttpResponse& response) {
    is_reachable_ = true;
    if (start) start(response);
  };
  HttpResponse response = send_request(request);
  is_reachable_ = true;
  const int64_t status = response.status;
  if (status / 100 == 2 || (status == 416 && request.first_byte > 0)) return response;

  std::string reason = fmt::format("HTTP status {}", status);
  if (const std::string told = response.header("x-error-message"); !told.empty()) reason += ": " + told;
  if (status == 429) {
    const int64_t until_reset = number_after(response.header("ratelimit"), ";t=");
    throw TransferError(reason + " (too many requests)", std::max(response.retry_after_seconds, until_reset));
  }
  if (status == 408 || (status >= 500 && status != 501))
    throw TransferError(reason, response.retry_after_seconds);
  if (number_after(response.redirect_header("x-linked-size"), "") > kLargestPlainDownload) {
    refuse(
        "cannot download {}: {}. The hub serves files over 50 GB only through Xet; fetch it with `hf "
        "download`, "
        "which fills the same cache",
        request.url, reason);
  }
  if (status == 401 || status == 403) {
    refuse("cannot download {}: {}. Check the name. A gated or private repository needs {}", request.url,
           reason,
           request.token.empty()
               ? "an access token in HF_TOKEN, and none is set or HF_HUB_DISABLE_IMPLICIT_TOKEN withholds it"
               : "a valid HF_TOKEN, of an account that has been granted access");
  }
  refuse("cannot download {}: {}{}", request.url, reason, status == 404 ? " (not found)" : "");
}

void Hub::keep_trying(const std::string& route, const std::stop_token& stop,
                      const std::function<void()>& attempt, const std::function<int64_t()>& progress) {
  int64_t furthest = progress ? progress() : 0;
  double pause = kFirstPauseSeconds;
  for (int tries = 1;; ++tries, pause = std::min(2 * pause, kLongestPauseSeconds)) {
    try {
      attempt();
      return;
    } catch (const TransferError& error) {
      if (progress && progress() > furthest) {
        furthest = progress();
        tries = 1;
        pause = kFirstPauseSeconds;
      }
      if (tries >= (is_reachable_ ? kTries : kTriesToConnect)) {
        fail("cannot download {}{} in {} tries: {}", endpoint_, route, tries, error.what());
      }
      // The random part keeps the ranks of a job from all coming back at once.
      std::random_device random;
      const auto asked = static_cast<double>(std::min(error.wait_seconds, kLongestAskedPauseSeconds));
      const double seconds = std::max(pause, asked) + std::uniform_real_distribution(0.0, pause / 4)(random);
      log_warning("{}{}: {}; trying again in {:.1f} s", endpoint_, route, error.what(), seconds);
      pause_download(seconds, stop);
    }
  }
}

std::string Hub::get(const std::string& route) {
  std::string body;
  const auto take = [&](std::string_view bytes) {
    if (body.append(bytes).size() > kLargestAnswer) {
      refuse("{}{} answers with more than {}", endpoint_, route, format_bytes(kLargestAnswer));
    }
  };
  keep_trying(route, {}, [&] {
    body.clear();
    send(route, {.on_body = take});
  });
  return body;
}

std::string Hub::content_hash(const std::string& route) {
  std::string hash;
  keep_trying(route, {}, [&] { hash = hash_in(send(route, {.headers_only = true})); });
  return hash;
}

void Hub::download(const std::string& route, const std::string& path, const std::stop_token& stop) {
  if (!exists(path)) fetch(route, path, false, stop);
}

void Hub::update(const std::string& route, const std::string& path) {
  const bool replaces = exists(path);
  if (!replaces || content_hash(route) != sha256_of_file(path)) fetch(route, path, replaces, {});
}

void Hub::fetch(const std::string& route, const std::string& path, bool replaces,
                const std::stop_token& stop) {
  if (const size_t slash = path.rfind('/'); slash != std::string::npos)
    create_folder(path.substr(0, slash + 1));
  PartialFile file(path, stop);
  if (!replaces && exists(path)) return;
  Download download(file, route.substr(route.rfind('/') + 1));
  const auto attempt = [&] {
    if (send(route, download.request(stop)).status == 416)
      download.start_again("the server cannot resume it");
    download.finish();
  };
  keep_trying(route, stop, attempt, [&] { return file.size(); });
}

}  // namespace titan
