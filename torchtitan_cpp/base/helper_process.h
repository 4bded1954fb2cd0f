// A child process that does what only another program can, and talks on its standard input and output.
#pragma once

#include <sys/types.h>

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace titan {

// The command that runs a Python script. The interpreter is $TITAN_PYTHON, or else the one that the launcher
// has set up, or else python3.
std::vector<std::string> python_command(std::string_view script);

// It shares this process's standard error, and is killed when the object goes.
class HelperProcess {
 public:
  // Refuses a program that cannot be started.
  explicit HelperProcess(std::vector<std::string> command);
  ~HelperProcess();
  HelperProcess(const HelperProcess&) = delete;
  HelperProcess& operator=(const HelperProcess&) = delete;

  // Returns the count, which is short only once the helper has ended.
  size_t read(void* out, size_t bytes) { return std::fread(out, 1, bytes, output_.get()); }

  // Nothing once the helper has ended.
  std::optional<std::string> read_line();

  // Removes from `bytes` what the helper takes: all of it, or with `waits` false what it has room for now.
  // Returns false if the helper has ended.
  bool write(std::string& bytes, bool waits);

  // As waitpid() gives it, once the helper has ended. Does not wait.
  std::optional<int> exit_status();

 private:
  pid_t process_ = 0;  // 0 once it has been reaped
  int status_ = 0;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> output_{nullptr, std::fclose};
};

}  // namespace titan
