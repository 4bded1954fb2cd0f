#include "torchtitan_cpp/backends/cpu/rows/compiled_passes.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <utility>

#include "torchtitan_cpp/backends/cpu/rows/cpp_source.h"
#include "torchtitan_cpp/backends/cpu/rows/host_compiler.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/in_parallel.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/compile/kernel_cache.h"

namespace titan::cpu {
namespace {

// Libraries build at the same time. Their number does not depend on the cores, so that all hosts share them.
constexpr int64_t kKernelsPerLibrary = 16;
constexpr int64_t kMaxLibraries = 4;

using PassFunction = void (*)(const Tile&);

class Library {
 public:
  explicit Library(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) fail("cannot load a library of kernels: {}", dlerror());
  }
  ~Library() { dlclose(handle_); }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  PassFunction find(const std::string& symbol) const {
    void* address = dlsym(handle_, symbol.c_str());
    check(address != nullptr, "a library of kernels lacks {}", symbol);
    return reinterpret_cast<PassFunction>(address);
  }

 private:
  void* handle_;
};

class CompiledPasses final : public PassRunner {
 public:
  CompiledPasses(std::shared_ptr<const Library> library, const std::string& name, size_t passes)
      : library_(std::move(library)) {
    for (size_t pass = 0; pass < passes; ++pass)
      functions_.push_back(library_->find(pass_symbol(name, pass)));
  }

  void run(size_t pass, const Tile& tile, float* /*scratch*/) const override { functions_[pass](tile); }

 private:
  std::shared_ptr<const Library> library_;
  std::vector<PassFunction> functions_;
};

struct Placement {
  size_t library = 0;
  std::string name;
};

struct Sources {
  std::vector<std::string> texts;     // for each library
  std::vector<Placement> placements;  // for each plan
  int kernels = 0;                    // equal plans share one
};

Sources write_sources(std::span<const NamedPlan> plans) {
  Sources sources;
  const auto libraries =
      static_cast<size_t>(std::min(ceil_div(std::ssize(plans), kKernelsPerLibrary), kMaxLibraries));
  std::map<std::string, Placement> known;
  for (const auto& [name, plan] : plans) {
    const Placement next{known.size() % libraries, fmt::format("{}_{}", name, known.size())};
    const auto [entry, is_new] = known.try_emplace(describe(plan.program), next);
    sources.placements.push_back(entry->second);
    if (!is_new) continue;
    if (next.library == sources.texts.size()) sources.texts.push_back(cpp_prelude());
    sources.texts[next.library] += cpp_passes(plan, next.name);
    ++sources.kernels;
  }
  return sources;
}

// Named by content, since ranks with different kernels may share the folder.
void dump(const std::vector<std::string>& texts, const std::string& folder) {
  create_folder(folder);
  for (const std::string& text : texts) {
    write_file_atomically(fmt::format("{}/kernels_{:016x}.cc", folder, std::hash<std::string>()(text)), text);
  }
}

// Returns the libraries' paths.
std::vector<std::string> build(const std::vector<std::string>& texts, const std::string& cache_folder,
                               CompileReport& report) {
  const KernelCache cache(cache_folder);
  const HostCompiler compiler;
  const std::string identity = compiler.identity();
  std::vector<CompileReport> counts(texts.size());
  std::vector<std::string> paths(texts.size());
  const auto fetch = [&](size_t i) {
    paths[i] = cache.find_or_build(
        identity + texts[i], ".so", [&] { return compiler.build_library(texts[i]); }, counts[i]);
  };
  in_parallel(texts.size(), fetch, texts.size());
  for (const CompileReport& each : counts) {
    report.cache_hits += each.cache_hits;
    report.cache_misses += each.cache_misses;
  }
  return paths;
}

}  // namespace

std::vector<std::unique_ptr<PassRunner>> compile_passes(std::span<const NamedPlan> plans,
                                                        const CompileOptions& options,
                                                        CompileReport& report) {
  if (plans.empty()) return {};
  const Stopwatch generating;
  const Sources sources = write_sources(plans);
  if (!options.dump_dir.empty()) dump(sources.texts, options.dump_dir);
  report.generate_seconds += generating.seconds();

  const Stopwatch compiling;
  const std::vector<std::string> paths = build(sources.texts, options.cache_dir, report);
  report.compile_seconds += compiling.seconds();

  const Stopwatch loading;
  std::vector<std::shared_ptr<const Library>> libraries;
  libraries.reserve(paths.size());
  for (const std::string& path : paths) libraries.push_back(std::make_shared<Library>(path));
  std::vector<std::unique_ptr<PassRunner>> runners;
  for (size_t i = 0; i < plans.size(); ++i) {
    const auto& [library, name] = sources.placements[i];
    runners.push_back(
        std::make_unique<CompiledPasses>(libraries[library], name, plans[i].plan.passes.size()));
  }
  report.load_seconds += loading.seconds();
  report.generated_kernels += sources.kernels;
  return runners;
}

}  // namespace titan::cpu
