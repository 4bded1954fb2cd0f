#include "torchtitan_cpp/data/parquet/json_rows.h"

#include <arrow/array.h>
#include <arrow/scalar.h>
#include <arrow/type_traits.h>

#include <nlohmann/json.hpp>
#include <stdexcept>

namespace titan {
namespace {

using OrderedJson = nlohmann::ordered_json;

std::shared_ptr<arrow::Scalar> scalar_of(arrow::Result<std::shared_ptr<arrow::Scalar>> result) {
  if (!result.ok()) throw std::runtime_error(result.status().message());
  return std::move(result).ValueUnsafe();
}

OrderedJson json_of(const arrow::Scalar& cell);

OrderedJson json_of_list(const arrow::BaseListScalar& list) {
  const bool is_map = list.type->id() == arrow::Type::MAP;
  OrderedJson items = is_map ? OrderedJson::object() : OrderedJson::array();
  for (int64_t i = 0; i < list.value->length(); ++i) {
    const std::shared_ptr<arrow::Scalar> item = scalar_of(list.value->GetScalar(i));
    if (is_map) {
      const arrow::ScalarVector& entry = dynamic_cast<const arrow::StructScalar&>(*item).value;
      items[entry.at(0)->ToString()] = json_of(*entry.at(1));
    } else {
      items.push_back(json_of(*item));
    }
  }
  return items;
}

OrderedJson json_of_struct(const arrow::StructScalar& members) {
  OrderedJson object = OrderedJson::object();
  for (int i = 0; i < members.type->num_fields(); ++i) {
    if (members.value.at(i)->is_valid) object[members.type->field(i)->name()] = json_of(*members.value[i]);
  }
  return object;
}

OrderedJson json_of(const arrow::Scalar& cell) {
  if (!cell.is_valid) return nullptr;
  if (const auto* entry = dynamic_cast<const arrow::DictionaryScalar*>(&cell))
    return json_of(*scalar_of(entry->GetEncodedValue()));
  if (const auto* list = dynamic_cast<const arrow::BaseListScalar*>(&cell)) return json_of_list(*list);
  if (const auto* members = dynamic_cast<const arrow::StructScalar*>(&cell)) return json_of_struct(*members);
  if (const auto* flag = dynamic_cast<const arrow::BooleanScalar*>(&cell)) return flag->value;
  if (const auto* extension = dynamic_cast<const arrow::ExtensionScalar*>(&cell)) {
    const OrderedJson stored = json_of(*extension->value);
    const bool holds_json =
        stored.is_string() && cell.type->ToString().find("arrow.json") != std::string::npos;
    return holds_json ? OrderedJson::parse(stored.get<std::string>()) : stored;
  }
  const arrow::Type::type type = cell.type->id();
  if (arrow::is_string(type) || type == arrow::Type::STRING_VIEW)
    return dynamic_cast<const arrow::BaseBinaryScalar&>(cell).view();
  if (arrow::is_integer(type)) return OrderedJson::parse(cell.ToString());
  if (arrow::is_floating(type)) return std::stod(cell.ToString());
  return nullptr;
}

}  // namespace

std::string json_of_row(const arrow::RecordBatch& batch, int64_t row) {
  OrderedJson object = OrderedJson::object();
  for (int i = 0; i < batch.num_columns(); ++i)
    object[batch.column_name(i)] = json_of(*scalar_of(batch.column(i)->GetScalar(row)));
  return object.dump();
}

}  // namespace titan
