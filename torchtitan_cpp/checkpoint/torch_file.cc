#include "torchtitan_cpp/checkpoint/torch_file.h"

#include <cstring>
#include <stdexcept>
#include <utility>
#include <vector>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

// Damage shows as std::out_of_range throughout.
std::string_view slice(std::string_view bytes, uint64_t at, uint64_t count) {
  if (bytes.substr(at).size() < count) throw std::out_of_range("past the end");
  return bytes.substr(at, count);
}

uint64_t little_endian(std::string_view bytes, uint64_t at, size_t count) {
  uint64_t value = 0;
  if (count > sizeof(value)) throw std::out_of_range("too wide");
  std::memcpy(&value, slice(bytes, at, count).begin(), count);
  return value;
}

// By name, without the folder that they share. No archive library tells where a member lies, and the weights
// must be read in place.
std::map<std::string_view, std::string_view> stored_members(std::string_view zip) {
  constexpr uint64_t kInZip64 = 0xFFFFFFFF;
  const size_t end = zip.rfind("PK\x05\x06");
  uint64_t at = little_endian(zip.substr(end), 16, 4);
  if (slice(zip, end - 20, 4) == "PK\x06\x07")
    at = little_endian(zip, little_endian(zip, end - 12, 8) + 48, 8);
  std::map<std::string_view, std::string_view> members;
  while (zip.substr(at).starts_with("PK\x01\x02")) {
    const auto field = [&](size_t offset, size_t bytes) { return little_endian(zip, at + offset, bytes); };
    const std::string_view name = slice(zip, at + 46, field(28, 2));
    std::string_view extra = slice(zip, at + 46 + name.size(), field(30, 2));
    while (!extra.empty() && little_endian(extra, 0, 2) != 1)
      extra = extra.substr(4 + little_endian(extra, 2, 2));
    size_t wide = 0;
    const auto widened = [&](size_t offset) {
      return field(offset, 4) == kInZip64 ? little_endian(extra, 4 + 8 * wide++, 8) : field(offset, 4);
    };
    const uint64_t size = widened(24);
    const bool is_stored = widened(20) == size && field(10, 2) == 0;
    const uint64_t header = widened(42);
    const uint64_t begin =
        header + 30 + little_endian(zip, header + 26, 2) + little_endian(zip, header + 28, 2);
    if (is_stored) members[name.substr(name.find('/') + 1)] = slice(zip, begin, size);
    at += 46 + name.size() + field(30, 2) + field(32, 2);
  }
  return members;
}

// The objects of a pickle of protocol 2. A call keeps its function's name and its arguments.
class Pickle {
 public:
  struct Object {
    std::string_view text;
    int64_t number = 0;
    std::vector<size_t> items;  // of a dict, keys and values in turn
    size_t arguments = 0;
  };

  explicit Pickle(std::string_view code) : code_(code) {
    for (uint64_t opcode = take(1); opcode != '.'; opcode = take(1)) run(static_cast<char>(opcode));
  }

  const Object& root() const { return objects_.at(top()); }
  const Object& item(const Object& parent, size_t index) const { return objects_.at(parent.items.at(index)); }
  const Object& arguments_of(const Object& call) const { return objects_.at(call.arguments); }

 private:
  std::string_view take_text(uint64_t count) { return slice(code_, std::exchange(at_, at_ + count), count); }
  uint64_t take(size_t bytes) { return little_endian(take_text(bytes), 0, bytes); }
  size_t top() const { return stack_.at(stack_.size() - 1); }

  void push(Object object) {
    stack_.push_back(objects_.size());
    objects_.push_back(std::move(object));
  }
  void push_number(uint64_t number) { push({.number = static_cast<int64_t>(number)}); }

  std::vector<size_t> pop(size_t count) {
    if (count > stack_.size()) throw std::out_of_range("an empty stack");
    std::vector<size_t> items(stack_.end() - static_cast<int64_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<size_t> pop_to_mark() {
    const size_t mark = marks_.at(marks_.size() - 1);
    marks_.pop_back();
    return pop(stack_.size() - mark);
  }

  void extend(const std::vector<size_t>& items) {
    std::vector<size_t>& all = objects_.at(top()).items;
    all.insert(all.end(), items.begin(), items.end());
  }

  void run(char opcode) {
    switch (opcode) {
      case '\x80':
        take(1);
        break;  // PROTO
      case '(':
        marks_.push_back(stack_.size());
        break;
      case ')':
      case '}':
      case ']':
      case 'N':
      case '\x88':
      case '\x89':
        push({});
        break;  // empty, None, True, False
      case 'K':
        push_number(take(1));
        break;
      case 'M':
        push_number(take(2));
        break;
      case 'J':
        push_number(take(4));
        break;
      case '\x8A':
        push_number(take(take(1)));
        break;
      case 'X':
        push({.text = take_text(take(4))});
        break;
      case 'c':
        push({.text = take_text(code_.find('\n', code_.find('\n', at_) + 1) + 1 - at_)});
        break;  // GLOBAL
      case 't':
        push({.items = pop_to_mark()});
        break;
      case '\x85':
      case '\x86':
      case '\x87':
        push({.items = pop(opcode - '\x84')});
        break;  // short tuples
      case 'u':
        extend(pop_to_mark());
        break;
      case 's':
        extend(pop(2));
        break;
      case 'q':
      case 'r':
        memo_[take(opcode == 'q' ? 1 : 4)] = top();
        break;
      case 'h':
      case 'j':
        stack_.push_back(memo_.at(take(opcode == 'h' ? 1 : 4)));
        break;
      case 'b':
        pop(1);
        break;  // BUILD: a state dict's _metadata
      case 'Q':
        break;  // a storage stays the tuple that describes it
      case 'R': {
        const std::vector<size_t> call = pop(2);
        push({.text = objects_.at(call[0]).text, .arguments = call[1]});
        break;
      }
      default:
        throw std::out_of_range("an opcode that no state dict has");
    }
  }

  std::string_view code_;
  uint64_t at_ = 0;
  std::vector<Object> objects_;
  std::vector<size_t> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, size_t> memo_;
};

TensorFile::Tensor tensor_of(const Pickle& pickle, const Pickle::Object& call,
                             const std::map<std::string_view, std::string_view>& members,
                             std::string_view file) {
  static const std::map<std::string_view, std::pair<std::string, int64_t>> types = {
      {"torch\nDoubleStorage\n", {"F64", 8}},
      {"torch\nFloatStorage\n", {"F32", 4}},
      {"torch\nBFloat16Storage\n", {"BF16", 2}},
      {"torch\nHalfStorage\n", {"F16", 2}}};
  if (call.text != "torch._utils\n_rebuild_tensor_v2\n") throw std::out_of_range("not a tensor");
  const Pickle::Object& arguments = pickle.arguments_of(call);  // the storage, offset, shape and strides
  const Pickle::Object& storage = pickle.item(arguments, 0);    // "storage", its type and its key
  const auto& [dtype, width] = types.at(pickle.item(storage, 1).text);
  TensorFile::Tensor tensor{dtype, std::vector<int64_t>(pickle.item(arguments, 2).items.size()), 0, width};
  for (size_t axis = tensor.shape.size(); axis-- > 0;) {
    const int64_t extent = tensor.shape[axis] = pickle.item(pickle.item(arguments, 2), axis).number;
    const bool is_dense =
        extent == 1 || pickle.item(pickle.item(arguments, 3), axis).number == tensor.bytes / width;
    if (!is_dense || extent < 1 || __builtin_mul_overflow(tensor.bytes, extent, &tensor.bytes))
      throw std::out_of_range("not contiguous");
  }
  const std::string_view data = members.at(fmt::format("data/{}", pickle.item(storage, 2).text));
  tensor.begin =
      slice(data, static_cast<uint64_t>(pickle.item(arguments, 1).number) * width, tensor.bytes).begin() -
      file.begin();
  return tensor;
}

}  // namespace

std::map<std::string, TensorFile::Tensor> list_torch_tensors(const std::string& path, std::string_view file) {
  try {
    const std::map<std::string_view, std::string_view> members = stored_members(file);
    if (members.contains("byteorder") && members.at("byteorder") != "little")
      throw std::out_of_range("big-endian");
    const Pickle pickle(members.at("data.pkl"));
    std::map<std::string, TensorFile::Tensor> tensors;
    for (size_t i = 0; i < pickle.root().items.size(); i += 2)
      tensors[std::string(pickle.item(pickle.root(), i).text)] =
          tensor_of(pickle, pickle.item(pickle.root(), i + 1), members, file);
    return tensors;
  } catch (const std::out_of_range&) {
    refuse(
        "{} is damaged, or is not a state dict of contiguous tensors from PyTorch 1.6 or later; copy it "
        "again, or save the model as safetensors",
        path);
  }
}

}  // namespace titan
