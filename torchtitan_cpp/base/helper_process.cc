#include "torchtitan_cpp/base/helper_process.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/paths.h"

namespace titan {

std::vector<std::string> python_command(std::string_view script) {
  std::string python = program_prefix() + "/venv/bin/python";
  if (access(python.c_str(), X_OK) != 0) python = "python3";
  if (const char* given = std::getenv("TITAN_PYTHON"); given != nullptr && *given != '\0') python = given;
  // Nothing is imported from the working directory.
  return {python, "-c", "import sys; sys.path = [p for p in sys.path if p]; exec(sys.argv.pop())",
          std::string(script)};
}

// A socket, since writing to a pipe whose reader has died raises a signal.
HelperProcess::HelperProcess(std::vector<std::string> command) {
  std::array<int, 2> ends{};
  check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0, "cannot create a socket: {}",
        std::generic_category().message(errno));
  output_.reset(fdopen(ends[0], "rb"));
  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO})
    posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  // A stop signal to the rank's process group is for the rank, which then ends the helper.
  posix_spawnattr_t attributes{};
  posix_spawnattr_init(&attributes);
  sigset_t blocked{};
  sigemptyset(&blocked);
  for (const int number : {SIGTERM, SIGUSR1, SIGINT}) sigaddset(&blocked, number);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  std::vector<char*> words(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) words[i] = command[i].data();
  const int error = posix_spawnp(&process_, words[0], &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) refuse("cannot start {}: {}", command[0], std::generic_category().message(error));
}

HelperProcess::~HelperProcess() {
  if (process_ == 0) return;
  kill(process_, SIGKILL);
  while (waitpid(process_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

std::optional<std::string> HelperProcess::read_line() {
  std::string line;
  for (char c = 0; read(&c, 1) == 1; line += c) {
    if (c == '\n') return line;
  }
  return std::nullopt;
}

bool HelperProcess::write(std::string& bytes, bool waits) {
  while (!bytes.empty()) {
    const ssize_t count =
        send(fileno(output_.get()), bytes.data(), bytes.size(), MSG_NOSIGNAL | (waits ? 0 : MSG_DONTWAIT));
    if (count < 0 && errno != EINTR) return errno == EAGAIN;
    if (count > 0) bytes.erase(0, count);
  }
  return true;
}

std::optional<int> HelperProcess::exit_status() {
  if (process_ != 0 && waitpid(process_, &status_, WNOHANG) != 0) process_ = 0;
  return process_ == 0 ? std::optional(status_) : std::nullopt;
}

}  // namespace titan
