#include "torchtitan_cpp/report/report.h"

#include <fmt/core.h>

#include "torchtitan_cpp/report/run_data.h"

namespace titan {
namespace {

// With a {} for the style, the data and each script.
constexpr const char* kPage =
#include "embedded/page.html.txt"
    ;
constexpr const char* kStyle =
#include "embedded/page.css.txt"
    ;
constexpr const char* kPlotsScript =
#include "embedded/plots.js.txt"
    ;
constexpr const char* kPageScript =
#include "embedded/page.js.txt"
#include "torchtitan_cpp/base/json.h"
    ;

// Users' text reaches the page only as JSON strings, which the script inserts only as text. Only a "<" could
// end the element that holds them, and JSON has none outside its strings.
std::string without_markup(std::string_view json) {
  std::string safe;
  for (const char byte : json) {
    if (byte == '<') {
      safe += "\\u003c";
    } else {
      safe += byte;
    }
  }
  return safe;
}

}  // namespace

std::string report_page(std::span<const std::string> runs) {
  Json data = Json::array();
  for (const std::string& path : runs) {
    for (const std::string& run : find_runs(path)) data.push_back(read_run(run));
  }
  return fmt::format(fmt::runtime(kPage), kStyle, without_markup(format_json(data, -1)), kPlotsScript,
                     kPageScript);
}

}  // namespace titan
