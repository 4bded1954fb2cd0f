// The keys under which index.json records a run's data. index.cc says how they are used.
#pragma once

#include "torchtitan_cpp/data/data_position.h"

namespace titan {

void fields(auto& field, CorpusPosition& position) {
  field("epoch", position.epoch);
  field("file", position.file);
  field("token", position.token);
  field("file_tokens", position.file_tokens);
  field("file_bytes", position.file_bytes);
  field("window_taken", position.window_taken);
  field("samples", position.samples);
}

void fields(auto& field, DataPosition& position) {
  field("samples_consumed", position.samples_consumed);
  field("samples_to_skip", position.samples_to_skip);
  field("corpora", position.corpora);
}

void fields(auto& field, CorpusSource& corpus) {
  field("name", corpus.name);
  field("weight", corpus.weight);
  field("files", corpus.files);
  field("names_digest", corpus.names_digest);
  field("sizes_digest", corpus.sizes_digest);
}

void fields(auto& field, DataSource& data) {
  field("corpora", data.corpora);
  field("seq_len", data.seq_len);
  field("global_batch", data.global_batch);
  field("shuffle_seed", data.shuffle_seed);
}

}  // namespace titan
