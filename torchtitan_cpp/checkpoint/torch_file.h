// What torch.save() makes of a state dict: a zip file with a pickle and the tensors' storages, not
// compressed.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "torchtitan_cpp/checkpoint/tensor_file.h"

namespace titan {

// Where each tensor lies in `file`. The pickle is only parsed: nothing in it is run.
std::map<std::string, TensorFile::Tensor> list_torch_tensors(const std::string& path, std::string_view file);

}  // namespace titan
