#include "tests/gradients/test_job.h"

#include <cmath>
#include <cstring>
#include <iterator>
#include <random>
#include <sstream>

#include "tests/gradients/hostile_device.h"
#include "tests/mpi_support/world.h"
#include "torchtitan_cpp/base/document_marks.h"
#include "torchtitan_cpp/train/job_graphs.h"
#include "torchtitan_cpp/train/verify_job.h"
#include "torchtitan_cpp/train/weights.h"

namespace titan::testing {
namespace {

constexpr int32_t kDocumentEnd = 1;
constexpr const char* kSmallJob =
    "--model.dim=32 --model.n_layers=2 --model.n_heads=4 --model.n_kv_heads=2 --model.head_dim=8 "
    "--model.ffn_dim=48 "
    "--model.vocab_size=37 --model.rope_theta=50 --training.seq_len=12 --training.batch_size=2 "
    "--training.steps=5 "
    "--training.warmup_steps=1 --optimizer.lr=0.01 --training.mixed_precision_param=float32 "
    "--activation_checkpoint.mode=none --compile.backend=aot_eager "
    "--compile.components=embedding,model,loss ";

WeightSource lively_weights() {
  return [](Parameter parameter, const Block& block, float* out, int64_t stride) {
    parameter.initializer = parameter.is_vector() ? Initializer{parameter.initializer.mean, 0.2}
                                                  : Initializer{0, 1 / std::sqrt(parameter.cols)};
    random_weights(7)(parameter, block, out, stride);
  };
}

WeightSource weights_of(const TestJob& job) {
  if (job.weights.empty()) return job.real_initialisation ? random_weights(0) : lively_weights();
  return [&job](const Parameter& parameter, const Block& block, float* out, int64_t stride) {
    for (int64_t row = 0; row < block.rows; ++row) {
      std::copy_n(&job.weights.at(parameter.name)[(block.first_row + row) * parameter.cols + block.first_col],
                  block.cols, out + row * stride);
    }
  };
}

std::vector<int32_t> random_batch(const JobPlan& plan, int seed, int64_t samples, int64_t seq_len) {
  std::mt19937 random(seed);
  std::vector<int32_t> tokens(samples * (seq_len + 1));
  for (size_t i = 0; i < tokens.size(); ++i) {
    const bool ends = random() % 5 == 0 && (i == 0 || tokens[i - 1] != kDocumentEnd);
    const auto other = static_cast<int32_t>(random() % (plan.model().args.vocab_size - 1));
    tokens[i] = ends ? kDocumentEnd : other + (other >= kDocumentEnd ? 1 : 0);
  }
  for (int64_t i = 0; i < samples; ++i) {
    const std::span<int32_t> sample = std::span(tokens).subspan(i * (seq_len + 1), seq_len + 1);
    DocumentMarks{kDocumentEnd}.flag(sample);
    if (!plan.config().workload.trains_on_examples) continue;
    for (int32_t& token : sample.subspan(2)) token |= random() % 3 == 0 ? kUncounted : 0;
    if (i > 0 && random() % 2 == 0) std::ranges::fill(sample.subspan(random() % sample.size()), kPadding);
  }
  return tokens;
}

// For each token.
std::vector<int32_t> corpora_in_turn(const JobConfig& config, size_t tokens) {
  std::vector<int32_t> corpora(config.training.dataset_mixture.empty() ? 0 : tokens);
  for (size_t i = 0; i < corpora.size(); ++i)
    corpora[i] = i / (config.training.seq_len + 1) % config.training.dataset_mixture.size();
  return corpora;
}

std::vector<int32_t> random_held_out(const JobPlan& plan) {
  const JobConfig::Validation& sizes = plan.config().validation;
  const int64_t room = sizes.local_batch_size * plan.dims().dp();
  return random_batch(plan, 0, 1 + plan.config().debug.seed % room, sizes.seq_len);
}

double validate(Engine& engine, std::span<const int32_t> samples) {
  const JobConfig::Validation& sizes = engine.plan().config().validation;
  const int64_t share = sizes.local_batch_size * (sizes.seq_len + 1);
  const auto edge = [&](int rank) { return samples.begin() + std::min(rank * share, std::ssize(samples)); };
  const int rank = engine.plan().mesh().dp_rank();
  std::vector<int32_t> own(edge(rank), edge(rank + 1));
  own.resize(share, kPadding);
  return engine.sum_validation_losses({own}).front() /
         static_cast<double>(count_labels(samples, sizes.seq_len));
}

struct Element {
  int64_t parameter;
  int64_t index;
  float value;
};

std::vector<Element> own_elements(Engine& engine, Array ShardArrays::* which) {
  const JobPlan& plan = engine.plan();
  std::vector<Element> elements;
  for (size_t i = 0; i < plan.shards().size(); ++i) {
    const ParameterShard& shard = plan.parallel().shards[i];
    const Array& array = plan.shards()[i].*which;
    if (array.region.bytes == 0) continue;
    std::vector<std::byte> bytes(array.region.bytes);
    engine.executor().read(array.region, bytes);
    std::vector<float> values(shard.rows * shard.cols);
    for (size_t at = 0; at < values.size(); ++at)
      values[at] = load_element(array.shape.dtype, bytes.data(), at);
    for (int64_t at = 0; at < std::ssize(values); ++at) {
      const int64_t row = at / shard.cols;
      const int64_t col = at % shard.cols;
      if (row < shard.real_rows && col < shard.real_cols) {
        elements.push_back({shard.index,
                            (shard.first_row + row) * shard.parameter.cols + shard.first_col + col,
                            values[at]});
      } else if (values[at] != 0) {
        ADD_FAILURE() << "the padding of " << shard.parameter.name << " holds " << values[at];
        break;
      }
    }
  }
  return elements;
}

NamedValues assemble(Engine& engine, ProcessGroup& group, Array ShardArrays::* which) {
  const std::vector<Element> own = own_elements(engine, which);
  const std::vector<std::string> parts =
      group.all_gather({reinterpret_cast<const char*>(own.data()), own.size() * sizeof(Element)});
  NamedValues whole;
  if (group.rank() != 0) return whole;
  std::vector<std::vector<double>*> tensors;
  for (const Parameter& parameter : engine.plan().model().parameters) {
    tensors.push_back(&(whole[parameter.name] = std::vector<double>(parameter.rows * parameter.cols, NAN)));
  }
  int differing_copies = 0;
  for (const std::string& part : parts) {
    for (size_t at = 0; at < part.size(); at += sizeof(Element)) {
      Element element{};
      std::memcpy(&element, &part[at], sizeof(element));
      double& slot = tensors[element.parameter]->at(element.index);
      differing_copies += !std::isnan(slot) && slot != element.value ? 1 : 0;
      slot = element.value;
    }
  }
  EXPECT_EQ(differing_copies, 0);
  for (const Parameter& parameter : engine.plan().model().parameters) {
    if (parameter.frozen && which == &ShardArrays::gradient) whole.erase(parameter.name);
  }
  return whole;
}

double norm_of(const NamedValues& tensors) {
  double sum = 0;
  for (const auto& [name, values] : tensors) {
    for (const double value : values) sum += value * value;
  }
  return std::sqrt(sum);
}

// By tensor, the distance from the expected one as a share of that one's norm.
std::map<std::string, double> relative_errors(const NamedValues& actual, const NamedValues& expected) {
  EXPECT_EQ(actual.size(), expected.size());
  std::map<std::string, double> errors;
  for (const auto& [name, values] : expected) {
    std::vector<double> error = actual.at(name);
    for (size_t i = 0; i < error.size(); ++i) error[i] -= values.at(i);
    errors[name] = norm_of({{name, error}}) / norm_of({{name, values}});
  }
  return errors;
}

// How far rounding moves a gradient depends on the shapes, so the yardstick is another result that was
// rounded.
void expect_no_noisier(const NamedValues& actual, const NamedValues& yardstick, const NamedValues& exact) {
  const std::map<std::string, double> noise = relative_errors(yardstick, exact);
  double mean = 0;
  for (const auto& [name, error] : noise) mean += error / static_cast<double>(noise.size());
  for (const auto& [name, error] : relative_errors(actual, exact))
    EXPECT_LE(error, 2.5 * std::max(noise.at(name), mean)) << name;
}

// The tolerance is for each label of the whole batch.
void expect_plain_corpus_losses(const TestJob& job, const Outcome& outcome, double tolerance) {
  const JobConfig config = job.config();
  const std::vector<int32_t> corpora = corpora_in_turn(config, outcome.batches[0].size());
  const auto labels = static_cast<double>(count_labels(outcome.batches[0], config.training.seq_len));
  ASSERT_EQ(outcome.first_corpus_losses.size(), config.training.dataset_mixture.size());
  for (int32_t corpus = 0; corpus < std::ssize(outcome.first_corpus_losses); ++corpus) {
    std::vector<int32_t> own = outcome.batches[0];
    for (size_t i = 0; i < own.size(); ++i) own[i] = corpora[i] == corpus ? own[i] : kPadding;
    const int64_t own_labels = count_labels(own, config.training.seq_len);
    const double sum = own_labels == 0 ? 0 : plain_step(job, outcome.first_weights, own).loss * own_labels;
    EXPECT_NEAR(outcome.first_corpus_losses[corpus], sum, tolerance * labels);
  }
}

}  // namespace

TestJob TestJob::on_one_rank() const {
  const JobConfig resolved = config();
  const int64_t given = resolved.training.global_batch_size;
  const int64_t batch =
      given > 0 ? given : resolved.training.batch_size * resolve_parallel_dims(resolved, args(), ranks).dp();
  TestJob job = with(
      "--parallelism.data_parallel_replicate_degree=1 --parallelism.context_parallel_degree=1 "
      "--parallelism.tensor_parallel_degree=1 --parallelism.pipeline_parallel_degree=1 "
      "--parallelism.expert_parallel_degree=1 --training.global_batch_size=" +
      std::to_string(batch));
  job.ranks = 1;
  return job;
}

TestJob TestJob::with(const std::string& more) const {
  TestJob job = *this;
  job.flags += " " + more;
  return job;
}

JobConfig TestJob::config() const {
  std::istringstream words(kSmallJob + flags);
  JobConfig config = load_job_config(std::vector<std::string>(std::istream_iterator<std::string>(words), {}));
  config.memory_use = memory_use;
  config.workload.trains_on_examples = config.workload.validates_on_examples = has_examples;
  return config;
}

ModelArgs TestJob::args() const {
  ModelArgs args = resolve_model_args(config(), 2);
  if (config().model.rope_scaling && args.rope_scaling)
    args.rope_scaling->original_max_positions = 40;  // so that all three bands occur
  return args;
}

std::optional<Outcome> run_job(const TestJob& job) {
  const std::unique_ptr<ProcessGroup> own = job.group == nullptr ? first_ranks(job.ranks) : nullptr;
  ProcessGroup* group = job.group != nullptr ? job.group : own.get();
  if (group == nullptr) return std::nullopt;
  const std::unique_ptr<Device> device = hostile_cpu(group->local_size(), job.delay_seed);
  DeviceInfo info = device->info();
  info.capability = job.capability;
  const JobPlan plan(job.config(), job.args(), info, group->rank(), group->size());
  verify_job(plan, *group);
  Engine engine(plan, *device);
  engine.connect(*group);
  write_weights(engine, weights_of(job));
  engine.start();

  Outcome outcome{.first_weights = assemble(engine, *group, &ShardArrays::master)};
  if (plan.validation()) outcome.held_out = random_held_out(plan);
  for (int step = 1; step <= job.steps; ++step) {
    const std::span<const int32_t> batch = outcome.batches.emplace_back(
        random_batch(plan, step, plan.global_batch(), plan.config().training.seq_len));
    const size_t share = batch.size() / plan.dims().dp();
    const std::vector<int32_t> corpora = corpora_in_turn(plan.config(), batch.size());
    engine.enqueue_step(step, Samples{batch, corpora}.part(plan.mesh().dp_rank() * share, share),
                        count_labels(batch, plan.config().training.seq_len));
    const StepResult result = engine.finish_step();
    const StepReport& report = result.report;
    if (step == 1) outcome.first_corpus_losses = result.corpus_losses;
    const RoutingReport routing = result.routing.value_or(RoutingReport());
    if (step == 1) outcome.first_imbalance = routing.imbalance;
    outcome.aux_losses.push_back(routing.aux_loss);
    outcome.repeated_steps += result.was_repeated ? 1 : 0;
    outcome.losses.push_back(report.loss);
    outcome.norms.push_back(report.gradient_norm);
    if (plan.validation()) outcome.validation_loss = validate(engine, outcome.held_out);
    if (step == 1 && !plan.config().optimizer.early_step_in_backward)
      outcome.first_gradients = assemble(engine, *group, &ShardArrays::gradient);
  }
  outcome.last_weights = assemble(engine, *group, &ShardArrays::master);
  return group->rank() == 0 ? std::optional(outcome) : std::nullopt;
}

PlainResult plain_step(const TestJob& job, const NamedValues& weights, const std::vector<int32_t>& batch,
                       bool rounds_like_float8) {
  const JobConfig::Training training = job.config().training;
  const std::optional<Lora> lora = lora_of(job.config().lora);
  const std::vector<Parameter> parameters = build_tuned_model(job.args(), job.config()).parameters;
  const auto adapters = lora ? adapters_for(parameters, *lora) : std::map<std::string, Adapter>();
  // Calls `term` for each product of B's element [row, k] and A's [k, col].
  const auto for_each_term = [&](const Adapter& adapter, const auto& term) {
    const auto& [a, b] = adapter;
    for (int64_t at = 0; at < b.rows * a.cols; ++at) {
      for (int64_t k = 0; k < a.rows; ++k) term(at, k * a.cols + at % a.cols, at / a.cols * a.rows + k);
    }
  };
  NamedValues merged = weights;
  for (const auto& [name, adapter] : adapters) {
    const std::vector<double>& a = weights.at(adapter.a.name);
    const std::vector<double>& b = weights.at(adapter.b.name);
    std::vector<double>& sum = merged.at(name);
    for_each_term(adapter, [&](int64_t w, int64_t i, int64_t j) { sum[w] += lora->scale() * a[i] * b[j]; });
  }
  PlainResult result =
      plain_llama(job.args(), merged,
                  {batch, training.seq_len, training.document_masking || job.has_examples ? kDocumentEnd : -1,
                   rounds_like_float8, rounds_like_float8 && job.config().float8.include_output});
  for (const auto& [name, adapter] : adapters) {
    const std::vector<double>& whole = result.gradients.at(name);
    const std::vector<double>& a = weights.at(adapter.a.name);
    const std::vector<double>& b = weights.at(adapter.b.name);
    std::vector<double>& da = result.gradients.at(adapter.a.name);
    std::vector<double>& db = result.gradients.at(adapter.b.name);
    for_each_term(adapter, [&](int64_t w, int64_t i, int64_t j) {
      da[i] += lora->scale() * whole[w] * b[j];
      db[j] += lora->scale() * whole[w] * a[i];
    });
  }
  for (const Parameter& parameter : parameters) {
    if (parameter.frozen) result.gradients.erase(parameter.name);
  }
  return result;
}

void expect_close(const NamedValues& actual, const NamedValues& expected, double tolerance) {
  for (const auto& [name, error] : relative_errors(actual, expected)) EXPECT_LE(error, tolerance) << name;
}

void expect_plain_gradients(const TestJob& job) {
  SCOPED_TRACE(std::to_string(job.ranks) + " ranks, " + job.flags);
  const JobConfig config = job.config();
  const bool float8 = config.float8.enable_float8_linear;
  const bool rounds = float8 || config.training.mixed_precision_param == "bfloat16";
  const std::optional<Outcome> outcome = run_job(job);
  // Under tensor parallelism a collective lies between a matmul and the residual, so that add cannot fold.
  const TestJob alike =
      job.with(config.parallelism.tensor_parallel_degree > 1 ? "--compile.fold_adds=false" : "");
  const std::optional<Outcome> one_rank =
      rounds && job.ranks > 1 ? run_job(alike.on_one_rank()) : std::nullopt;
  if (!outcome) return;
  const PlainResult plain = plain_step(job, outcome->first_weights, outcome->batches[0]);
  if (one_rank) {
    expect_no_noisier(outcome->first_gradients, one_rank->first_gradients, plain.gradients);
  } else if (float8) {
    const PlainResult rounded = plain_step(job, outcome->first_weights, outcome->batches[0], true);
    expect_no_noisier(outcome->first_gradients, rounded.gradients, plain.gradients);
  } else {
    expect_close(outcome->first_gradients, plain.gradients, rounds ? 0.03 : 2e-5);
  }
  const double loss_tolerance = rounds ? 0.015 : 1e-5;
  EXPECT_NEAR(outcome->losses[0], plain.loss, float8 ? 0.15 : loss_tolerance);
  if (!config.training.dataset_mixture.empty())
    expect_plain_corpus_losses(job, *outcome, float8 ? 0.15 : loss_tolerance);
  EXPECT_NEAR(outcome->norms[0] / norm_of(outcome->first_gradients), 1, 1e-5);
}

void expect_one_ranks_gradients(const TestJob& job) {
  SCOPED_TRACE(std::to_string(job.ranks) + " ranks, " + job.flags);
  const JobConfig config = job.config();
  const bool rounds =
      config.float8.enable_float8_linear || config.training.mixed_precision_param == "bfloat16";
  const int64_t held_out =
      config.validation.local_batch_size * resolve_parallel_dims(config, job.args(), job.ranks).dp();
  const TestJob alone = job.on_one_rank().with("--compile.fold_adds=false --validation.local_batch_size=" +
                                               std::to_string(held_out));
  std::optional<Outcome> outcome = run_job(job);
  const std::optional<Outcome> rounded = rounds ? run_job(alone) : std::nullopt;
  std::optional<Outcome> exact = run_job(alone.with(
      "--training.mixed_precision_param=float32 --float8.enable_float8_linear=false --training.compile=false "
      "--activation_checkpoint.mode=none"));
  if (!outcome) return;
  // A bias of keys that RoPE does not turn shifts all of a query's scores alike, so its gradient is only
  // rounding.
  const double whole = norm_of(exact->first_gradients);
  std::erase_if(exact->first_gradients, [&](const auto& entry) {
    if (norm_of({entry}) > 1e-6 * whole) return false;
    EXPECT_LT(norm_of({{"", outcome->first_gradients.at(entry.first)}}), (rounds ? 3e-3 : 1e-6) * whole)
        << entry.first;
    return true;
  });
  const auto comparable = [&](NamedValues gradients) {
    std::erase_if(gradients,
                  [&](const auto& entry) { return !exact->first_gradients.contains(entry.first); });
    return gradients;
  };
  if (rounds) {
    expect_no_noisier(comparable(outcome->first_gradients), comparable(rounded->first_gradients),
                      exact->first_gradients);
  } else {
    expect_close(comparable(outcome->first_gradients), exact->first_gradients, 2e-5);
  }
  const double loss_tolerance = rounds ? 0.015 : 1e-5;
  EXPECT_NEAR(outcome->losses[0], exact->losses[0],
              config.float8.enable_float8_linear ? 0.15 : loss_tolerance);
  EXPECT_NEAR(outcome->aux_losses[0], exact->aux_losses[0], loss_tolerance);
  EXPECT_EQ(outcome->first_imbalance, exact->first_imbalance);
  EXPECT_NEAR(outcome->validation_loss, exact->validation_loss,
              config.float8.enable_float8_linear ? 0.15 : loss_tolerance);
  EXPECT_NEAR(outcome->norms[0] / norm_of(outcome->first_gradients), 1, 1e-5);
}

void expect_plain_validation(const TestJob& job) {
  SCOPED_TRACE(std::to_string(job.ranks) + " ranks, " + job.flags);
  std::optional<Outcome> without = run_job(job);
  const std::optional<Outcome> outcome = run_job(job.with("--validation.enable"));
  if (!outcome) return;
  without->held_out = outcome->held_out;
  without->validation_loss = outcome->validation_loss;
  EXPECT_TRUE(without == outcome) << "validation changed the training";

  const JobConfig config = job.config();
  const TestJob as_validated = job.with("--training.seq_len=" + std::to_string(config.validation.seq_len));
  const double tolerance = config.training.mixed_precision_param == "bfloat16" ? 0.015 : 1e-5;
  EXPECT_NEAR(outcome->validation_loss,
              plain_step(as_validated, outcome->last_weights, outcome->held_out).loss,
              config.float8.enable_float8_linear ? 0.15 : tolerance);
}

void expect_same_bits(const TestJob& a, const TestJob& b) {
  const std::optional<Outcome> first = run_job(a);
  const std::optional<Outcome> second = run_job(b);
  EXPECT_TRUE(first == second) << a.flags << "\ndiffers from\n" << b.flags;
}

}  // namespace titan::testing
