#include <filesystem>
#include <vector>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/places.h"
#include "torchtitan_cpp/cli/commands.h"
#include "torchtitan_cpp/report/report.h"

namespace titan {

int report_command(Arguments arguments) {
  constexpr std::string_view kReportUsage = "usage: titan report RUN... [--output=FILE.html]";
  std::vector<std::string> runs;
  std::string output = "report.html";
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (word.starts_with("--output=")) {
      output = expand_home(word.substr(word.find('=') + 1));
    } else if (word == "--output") {
      output = ++i < arguments.size() ? arguments[i] : "";
    } else if (word.starts_with("--")) {
      refuse("a report has no option {}; {}", word, kReportUsage);
    } else {
      runs.push_back(word);
    }
  }
  if (runs.empty()) refuse("name a job's dump folder; {}", kReportUsage);
  // A slip such as "--output run/metrics.jsonl" must not cost a run its metrics.
  if (!output.ends_with(".html")) refuse("--output is \"{}\", but must end in .html", output);
  const std::string page = report_page(runs);
  create_folder(std::filesystem::absolute(output).parent_path());
  write_file_atomically(output, page);
  log_info("Wrote {}", output);
  return 0;
}

}  // namespace titan
