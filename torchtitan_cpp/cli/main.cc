#include <string>
#include <vector>

#include "torchtitan_cpp/backends/loader/open_device.h"
#include "torchtitan_cpp/cli/commands.h"

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  return titan::run_titan(arguments, titan::open_device);
}
