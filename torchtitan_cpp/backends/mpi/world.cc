#include "torchtitan_cpp/backends/mpi/world.h"

#include <utility>

#include "torchtitan_cpp/backends/mpi/collectives.h"
#include "torchtitan_cpp/backends/mpi/transport.h"

namespace titan::mpi {
namespace {

class Group : public ProcessGroup {
 public:
  explicit Group(std::unique_ptr<Transport> transport) : transport_(std::move(transport)) {}

  int rank() const override { return transport_->rank(); }
  int size() const override { return transport_->size(); }
  int local_rank() const override { return transport_->session().local_rank(); }
  int local_size() const override { return transport_->session().local_size(); }

  std::unique_ptr<ProcessGroup> split(int color, int key) override {
    return std::make_unique<Group>(transport_->split(color, key));
  }

  std::vector<std::string> all_gather(std::string_view message) override {
    return transport_->all_gather(message);
  }

  std::unique_ptr<HostCollectives> host_collectives() override {
    return make_collectives(transport_->split(0, rank()));
  }

  void set_timeout(double seconds) override { transport_->session().set_timeout(seconds); }

  [[noreturn]] void abort(int status) override { abort_job(status); }

 private:
  std::unique_ptr<Transport> transport_;
};

}  // namespace

std::unique_ptr<ProcessGroup> join_world() {
  return std::make_unique<Group>(
      std::make_unique<Transport>(std::make_shared<Session>(), MPI_COMM_WORLD, 0, 0));
}

}  // namespace titan::mpi
