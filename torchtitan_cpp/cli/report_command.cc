#include <filesystem>
#include <vector>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/paths.h"
#include "torchtitan_cpp/cli/commands.h"
#include "torchtitan_cpp/report/report.h"

namespace titan {
namespace {

int run_report(const CommandLine& line, const DeviceOpener& /*open_device*/) {
  const std::vector<std::string>& runs = line.operands();
  const std::string output = expand_home(line.nonempty_text("--output").value_or("report.html"));
  // A slip such as "--output run/metrics.jsonl" must not cost a run its metrics.
  if (!output.ends_with(".html")) refuse("--output is \"{}\", but must end in .html", output);
  const std::string page = report_page(runs);
  create_folder(std::filesystem::absolute(output).parent_path());
  write_file_atomically(output, page);
  log_info("Wrote {}", output);
  return 0;
}

}  // namespace

Command report_command() {
  return {.name = "report",
          .operands = "RUN...",
          .summary = "Draw finished or running jobs on one HTML page.",
          .details =
              "A RUN is a job's dump folder, a folder with those in its subfolders, or a "
              "metrics.jsonl.",
          .example = "titan report outputs/sweep --output=sweep.html",
          .flags = {{"--output", "FILE.html", "The page to write; by default report.html."}},
          .run = run_report};
}

}  // namespace titan
