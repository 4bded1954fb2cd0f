#include "torchtitan_cpp/train/loss_sums.h"

namespace titan {

LossSums::LossSums(const std::string& name, int64_t count, RankModel& model, const DeviceMesh& mesh,
                   StateLayout& state)
    : counts_here_(model.add_table(name + ".counts_here", constant_table(mesh.tp_rank() == 0 ? 1 : 0))),
      own_(state.add(name + ".own", {1, count})),
      total_(state.add(name + ".total", {1, count})) {}

void LossSums::emit_total(ProgramBuilder& builder) const {
  builder.set_label("losses");
  builder.rows("count_once", {own_, counts_here_}, {total_},
               [](RowBuilder& b) { b.store(select(b.input(1), b.input(0), 0), DType::kFloat32); });
  builder.all_reduce(Channel::kWorld, {total_}, Reduction::kSum);
}

}  // namespace titan
