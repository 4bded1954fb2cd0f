// `mpi_scenario NAME` makes a job go wrong in the named way. An error is printed, and the status is then 3.
#include <array>
#include <chrono>
#include <cstdio>
#include <map>
#include <string_view>
#include <thread>
#include <vector>

#include "torchtitan_cpp/backends/mpi/world.h"
#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

constexpr double kShortTimeout = 0.3;

void all_reduce(HostCollectives& collectives, int64_t count, Reduction reduction = Reduction::kSum) {
  std::vector<float> data(count);
  collectives.run({CollectiveKind::kAllReduce, {{count, DType::kFloat32}}, reduction},
                  std::array<void*, 2>{data.data(), data.data()});
}

void exchange(HostCollectives& collectives, const Segment& segment) {
  std::vector<float> data(segment.count);
  collectives.run({CollectiveKind::kExchange, {segment}}, std::array<void*, 1>{data.data()});
}

void freeze_last_rank(ProcessGroup& world) {
  if (world.rank() == world.size() - 1) std::this_thread::sleep_for(std::chrono::minutes(2));
  world.set_timeout(kShortTimeout);
}

using Scenario = void (*)(ProcessGroup&, HostCollectives&);

Scenario find_scenario(std::string_view name) {
  const std::map<std::string_view, Scenario> scenarios = {
      {"healthy",
       [](auto& world, auto& collectives) {
         all_reduce(collectives, 4);
         fmt::print("rank {} of {}\n", world.rank(), world.size());
       }},
      {"frozen_in_collective",
       [](auto& world, auto& collectives) {
         freeze_last_rank(world);
         all_reduce(collectives, 4);
       }},
      {"frozen_in_split",
       [](auto& world, auto&) {
         freeze_last_rank(world);
         world.split(0, 0);
       }},
      {"frozen_at_exit", [](auto& world, auto&) { freeze_last_rank(world); }},
      {"both_send_first",
       [](auto& world, auto& collectives) {
         world.set_timeout(kShortTimeout);
         exchange(collectives, {1, DType::kFloat32, 1 - world.rank(), true});
         exchange(collectives, {1, DType::kFloat32, 1 - world.rank(), false});
       }},
      {"different_counts", [](auto& world, auto& collectives) { all_reduce(collectives, 4 + world.rank()); }},
      {"different_reductions",
       [](auto& world, auto& collectives) {
         all_reduce(collectives, 4, world.rank() == 0 ? Reduction::kSum : Reduction::kMax);
       }},
      {"short_send",
       [](auto& world, auto& collectives) {
         exchange(collectives, {4 + world.rank(), DType::kFloat32, 1 - world.rank(), world.rank() == 0});
       }},
      {"one_rank_throws",
       [](auto& world, auto& collectives) {
         check(world.rank() != 1, "rank 1 gives up");
         all_reduce(collectives, 4);
       }},
      {"one_rank_aborts",
       [](auto& world, auto& collectives) {
         if (world.rank() == 1) world.abort(7);
         all_reduce(collectives, 4);
       }},
  };
  return scenarios.at(name);
}

}  // namespace
}  // namespace titan

int main(int argc, char** argv) {
  try {
    titan::check(argc == 2, "usage: mpi_scenario NAME");
    const auto world = titan::mpi::join_world();
    titan::find_scenario(argv[1])(*world, *world->host_collectives());
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 3;
  }
}
