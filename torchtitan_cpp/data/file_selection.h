// Which of the files in a folder, glob or archive are the data to read (docs/data.md).
#pragma once

#include <string>
#include <vector>

#include "torchtitan_cpp/data/data_file.h"

namespace titan {

struct ListedFile {
  std::string path;
  std::string name;  // from the folder, from the fixed part of the glob, or in the archive
};

struct SelectionRules {
  std::string split = "train";  // canonical; kAllSplits keeps copies and held-out files too
  std::string text_field = "text";
  bool is_folder = false;          // else files that are all of one split are read, whichever it is
  bool names_split = false;        // the glob has chosen
  std::vector<DataFile> held_out;  // never read, unless they are all that there is
  std::string dataset_format = "auto";
};

struct Selection {
  std::vector<DataFile> files;     // in the order given; never empty
  std::vector<std::string> notes;  // on what was left out
};

// `source` names the place in messages. Refuses where the choice is unclear, and data that cannot be read.
Selection select_files(const std::vector<ListedFile>& listed, const SelectionRules& rules,
                       const std::string& source);

// Refuses a file that is unreadable or, by its name, in another format.
DataFile data_file(const ListedFile& listed, const std::string& split);

}  // namespace titan
