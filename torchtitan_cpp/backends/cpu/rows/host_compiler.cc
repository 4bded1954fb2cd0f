#include "torchtitan_cpp/backends/cpu/rows/host_compiler.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"

namespace titan::cpu {
namespace {

namespace fs = std::filesystem;

constexpr std::array kFlags = {
    "-std=c++17",      "-O2",   "-march=native", "-ffp-contract=off", "-fno-math-errno",
    "-fno-exceptions", "-fPIC", "-shared",       "-nostartfiles"};

std::string error_text(int code) { return std::generic_category().message(code); }

std::vector<std::string> split(const char* text, char separator) {
  std::vector<std::string> words;
  std::istringstream stream(text == nullptr ? "" : text);
  for (std::string word; std::getline(stream, word, separator);) {
    if (!word.empty()) words.push_back(word);
  }
  return words;
}

// The real path, size and age of the program that `word` names, if it names one.
std::string fingerprint(const std::string& word) {
  std::vector<std::string> folders = {"."};
  if (word.find('/') == std::string::npos) folders = split(std::getenv("PATH"), ':');
  for (const std::string& folder : folders) {
    std::error_code error;
    const fs::path path = fs::canonical(fs::path(folder) / word, error);
    if (error || !fs::is_regular_file(path, error) || access(path.c_str(), X_OK) != 0) continue;
    return fmt::format("{} {} {}", path.string(), fs::file_size(path, error),
                       fs::last_write_time(path, error).time_since_epoch().count());
  }
  return "";
}

// What -march=native goes by, on x86 and Arm.
std::string processor_features() {
  constexpr std::array kFields = {"vendor_id", "cpu family", "model", "flags", "Features", "CPU "};
  std::string features;
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    for (const char* field : kFields) {
      if (line.starts_with(field)) features += line + '\n';
    }
  }
  return features;
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    const char* root = std::getenv("TMPDIR");
    path_ = fmt::format("{}/titan-kernels-XXXXXX", root != nullptr && *root != '\0' ? root : "/tmp");
    if (mkdtemp(path_.data()) == nullptr) fail("cannot create {}: {}", path_, error_text(errno));
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::string file(const char* name) const { return fmt::format("{}/{}", path_, name); }

 private:
  std::string path_;
};

// Returns the wait status. Spawns, because forking a process this large is slow and upsets MPI.
int run_process(std::vector<std::string> words, const std::string& log_path) {
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log_path.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot run the C++ compiler {}: {}", words[0], error_text(error));

  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail("lost the C++ compiler {}: {}", words[0], error_text(errno));
  }
  return status;
}

}  // namespace

HostCompiler::HostCompiler() : command_(split(std::getenv("CXX"), ' ')) {
  if (command_.empty()) command_ = {access(TITAN_BUILD_COMPILER, X_OK) == 0 ? TITAN_BUILD_COMPILER : "c++"};
  command_.insert(command_.end(), kFlags.begin(), kFlags.end());
}

std::string HostCompiler::identity() const {
  std::string text = processor_features();
  for (const std::string& word : command_) {
    text += fmt::format("{} {}\n", word, word.starts_with('-') ? "" : fingerprint(word));
  }
  return text;
}

std::string HostCompiler::build_library(const std::string& source) const {
  const TemporaryFolder folder;
  const std::string source_path = folder.file("kernels.cc");
  const std::string library_path = folder.file("kernels.so");
  const std::string log_path = folder.file("output.txt");
  if (!(std::ofstream(source_path) << source << std::flush)) fail("cannot write {}", source_path);

  std::vector<std::string> words = command_;
  words.insert(words.end(), {source_path, "-o", library_path});
  const int status = run_process(words, log_path);
  if (status != 0) {
    fail("the C++ compiler {} {} {}:\n{}", command_[0],
         WIFEXITED(status) ? "failed with status" : "was ended by signal",
         WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), read_file(log_path));
  }
  if (access(library_path.c_str(), R_OK) != 0) {
    fail("the C++ compiler {} wrote no library:\n{}", command_[0], read_file(log_path));
  }
  return read_file(library_path);
}

}  // namespace titan::cpu
