#include "torchtitan_cpp/plan/plan_json.h"

#include <algorithm>
#include <array>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/json.h"

namespace titan {
namespace {

using OrderedJson = nlohmann::ordered_json;

constexpr int kPlanVersion = 1;
constexpr int kProfileVersion = 1;

struct ProfileField {
  const char* key;
  double HardwareProfile::* member;
  double least;  // 0 where that means none, or unknown
  double most;
};

constexpr std::array<ProfileField, 21> kProfileFields = {{
    {"memory_bytes", &HardwareProfile::memory_bytes, 1, 1e18},
    {"reserved_bytes", &HardwareProfile::reserved_bytes, 0, 1e18},
    {"devices_per_node", &HardwareProfile::devices_per_node, 1, 1e5},
    {"peak_flops", &HardwareProfile::peak_flops, 0, 1e20},
    {"compute_capability", &HardwareProfile::compute_capability, 0, 1000},
    {"float32_flops", &HardwareProfile::float32_flops, 1, 1e20},
    {"bfloat16_flops", &HardwareProfile::bfloat16_flops, 1, 1e20},
    {"float8_flops", &HardwareProfile::float8_flops, 0, 1e20},
    {"float32_attention_flops", &HardwareProfile::float32_attention_flops, 1, 1e20},
    {"bfloat16_attention_flops", &HardwareProfile::bfloat16_attention_flops, 1, 1e20},
    {"generated_operations", &HardwareProfile::generated_operations, 1, 1e20},
    {"interpreted_operations", &HardwareProfile::interpreted_operations, 1, 1e20},
    {"memory_bandwidth", &HardwareProfile::memory_bandwidth, 1, 1e20},
    {"launch_seconds", &HardwareProfile::launch_seconds, 0, 10},
    {"node_bandwidth", &HardwareProfile::node_bandwidth, 0, 1e20},
    {"node_latency", &HardwareProfile::node_latency, 0, 10},
    {"network_bandwidth", &HardwareProfile::network_bandwidth, 0, 1e20},
    {"network_latency", &HardwareProfile::network_latency, 0, 10},
    {"host_bandwidth", &HardwareProfile::host_bandwidth, 1, 1e20},
    {"host_memory_bytes", &HardwareProfile::host_memory_bytes, 0, 1e18},
    {"collective_share", &HardwareProfile::collective_share, 0, 1},
}};

// A path or a device's name need not be UTF-8.
std::string text_of(const OrderedJson& json) {
  return json.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + "\n";
}

OrderedJson json_of(const HardwareProfile& profile) {
  OrderedJson json;
  json["version"] = kProfileVersion;
  json["name"] = profile.name;
  json["device"] = profile.kind == DeviceKind::kCpu ? "cpu" : "cuda";
  for (const ProfileField& field : kProfileFields) json[field.key] = profile.*field.member;
  return json;
}

// With a base, the file need list only what differs from that built-in profile.
OrderedJson with_base(OrderedJson json) {
  if (!json.contains("base")) return json;
  const auto base =
      json["base"].is_string() ? builtin_profile(json["base"].get<std::string>()) : std::nullopt;
  if (!base) refuse("its base is {}, but must be A100, H100, H200 or B200", json["base"].dump());
  json.erase("base");
  OrderedJson whole = json_of(*base);
  whole.update(json);
  return whole;
}

HardwareProfile parse_profile(const std::string& text) {
  refuse_deep_json(text, "it");
  OrderedJson json = OrderedJson::parse(text, nullptr, false);
  if (!json.is_object()) refuse("it is not a JSON object");
  if (json["version"] != kProfileVersion)
    refuse("its version is {}, and this build reads {}", json["version"].dump(), kProfileVersion);
  json = with_base(std::move(json));
  // Left out, it is an H100's, or without float8 an A100's.
  const bool has_float8 = json.contains("float8_flops") && json["float8_flops"] != 0;
  json.emplace("compute_capability", json["device"] == "cpu" ? 0 : 80 + (has_float8 ? 10 : 0));
  const OrderedJson h100 = json_of(*builtin_profile("H100"));
  for (const char* key : {"host_bandwidth", "host_memory_bytes"}) json.emplace(key, h100[key].get<double>());
  const OrderedJson known = json_of(HardwareProfile());
  for (const auto& item : json.items()) {
    if (!known.contains(item.key())) refuse("it has the unknown key \"{}\"", item.key());
  }
  if (!json["name"].is_string()) refuse("it needs a name");
  if (json["device"] != "cpu" && json["device"] != "cuda") refuse(R"(its device must be "cpu" or "cuda")");
  HardwareProfile profile{json["name"].get<std::string>(),
                          json["device"] == "cpu" ? DeviceKind::kCpu : DeviceKind::kCuda};
  for (const auto& [key, member, least, most] : kProfileFields) {
    const OrderedJson& value = json[key];
    if (!value.is_number() || value.get<double>() < least || value.get<double>() > most)
      refuse("{} must be a number from {:g} to {:g}, not {}", key, least, most,
             value.is_null() ? "missing" : value.dump());
    profile.*member = value.get<double>();
  }
  return profile;
}

OrderedJson json_of(const RankTime& time) {
  OrderedJson json;
  json["compute"] = time.compute;
  json["contention"] = time.contention;
  json["exposed_communication"] = time.all_exposed();
  json["bubble"] = time.bubble;
  OrderedJson& by_dimension = json["exposed_by_dimension"] = OrderedJson::object();
  for (int channel = 1; channel < kChannelCount; ++channel) {
    const std::string dimension(dimension_of(static_cast<Channel>(channel)));
    by_dimension[dimension] = by_dimension.value(dimension, 0.0) + time.exposed.at(channel);
  }
  return json;
}

OrderedJson json_of(const RankForecast& rank, bool has_estimate) {
  OrderedJson json;
  json["units"] = rank.units;
  json["peak_memory_bytes"] = rank.memory.total();
  for (int kind = 0; kind < kMemoryKindCount; ++kind)
    json["memory_bytes"][std::string(name_of(static_cast<MemoryKind>(kind)))] = rank.memory.bytes.at(kind);
  json["host_memory_bytes"] = rank.host_bytes;
  json["host_copy_bytes"] = {{"to_host", rank.copied_to_host}, {"to_device", rank.copied_to_device}};
  json["library_allowance_bytes"] = rank.library_bytes;
  json["flops"] = rank.flops;
  json["communication"] = OrderedJson::array();
  for (const Flow& flow : rank.traffic) {
    OrderedJson& entry = json["communication"].emplace_back();
    entry["dimension"] = dimension_of(flow.channel);
    entry["collective"] = traffic_name(flow.kind);
    entry["bytes"] = flow.bytes;
    entry["calls"] = flow.calls;
  }
  json["estimated_seconds"] = has_estimate ? json_of(rank.time) : OrderedJson();
  return json;
}

OrderedJson json_of(const std::optional<UnitBytes>& bytes) {
  if (!bytes) return {};
  return {{"other", bytes->other}, {"other_kernels", bytes->other_kernels}, {"total", bytes->total}};
}

OrderedJson estimate_of(const Forecast& forecast) {
  OrderedJson json;
  if (!forecast.has_estimate()) return json;
  json["step_seconds"] = forecast.step_seconds;
  json["tokens_per_second"] = forecast.tokens_per_second();
  json["mfu"] = forecast.mfu() > 0 ? OrderedJson(forecast.mfu()) : OrderedJson();
  json["seconds"] = json_of(forecast.mean_time());
  return json;
}

OrderedJson mesh_of(const ParallelDims& dims) {
  OrderedJson json;
  json["pp"] = dims.pp;
  json["dp_replicate"] = dims.dp_replicate;
  json["dp_shard"] = dims.dp_shard;
  json["cp"] = dims.cp;
  json["tp"] = dims.tp;
  if (dims.ep > 0) json["ep"] = dims.ep;
  return json;
}

}  // namespace

HardwareProfile load_profile(const std::string& name_or_path) {
  if (const auto builtin = builtin_profile(name_or_path)) return *builtin;
  try {
    return parse_profile(decode_text(read_small_file(name_or_path), name_or_path));
  } catch (const Refusal& cause) {
    refuse(
        "memory_estimation.hardware = \"{}\" is not A100, H100, H200, B200 or a profile such as `titan "
        "doctor "
        "--profile=FILE` writes: {}",
        name_or_path, cause.what());
  }
}

std::string to_json(const HardwareProfile& profile) { return text_of(json_of(profile)); }

std::string to_json(const Forecast& forecast, const PlanExtras& extras) {
  OrderedJson json;
  json["version"] = kPlanVersion;
  json["parameters"] = forecast.parameters;
  json["peak_memory_bytes"] = forecast.peak_memory_bytes();
  json["host_memory_bytes"] = forecast.host_memory_bytes();
  if (extras.measured_memory_bytes) json["measured_memory_bytes"] = *extras.measured_memory_bytes;
  json["memory_per_rank_bytes"] = forecast.cluster.memory_per_rank();
  json["fits"] = forecast.fits();
  json["verified"] = forecast.fault.empty();
  json["hardware"] = forecast.cluster.hardware.name;
  json["ranks"] = forecast.cluster.ranks;
  json["ranks_per_node"] = forecast.cluster.ranks_per_node;
  json["mesh"] = mesh_of(forecast.dims);
  json["global_batch_size"] = forecast.global_batch;
  json["flops"] = forecast.flops();
  json["model_flops"] = forecast.model_flops;
  json["recomputation"] = forecast.recomputation;
  json["bytes_moved"] = {{"block", json_of(forecast.block_bytes)}, {"head", json_of(forecast.head_bytes)}};
  json["estimate"] = estimate_of(forecast);
  for (const RankForecast& rank : forecast.ranks)
    json["pipeline_ranks"].push_back(json_of(rank, forecast.has_estimate()));
  for (const auto& [found, flags] : extras.layouts) {
    OrderedJson& entry = json["layouts"].emplace_back();
    entry["flags"] = flags;
    entry["mesh"] = mesh_of(found.dims);
    entry["peak_memory_bytes"] = found.peak_memory_bytes();
    entry["estimate"] = estimate_of(found);
  }
  return text_of(json);
}

}  // namespace titan
