// The keys under which index.json records a run's data. index.cc says how they are used.
#pragma once

#include "torchtitan_cpp/data/data_position.h"
#include "torchtitan_cpp/data/numbered_position.h"

namespace titan {

void fields(auto& field, FileProgress& file) {
  field("path", file.path);
  field("bytes", file.bytes);
  field("read", file.read);
  field("tokens", file.tokens);
  field("digest", file.digest);
  field("token_digest", file.token_digest);
  field("absent", file.is_absent);
}

void fields(auto& field, Stretch& stretch) {
  field("file", stretch.file);
  field("first", stretch.first);
  field("end", stretch.end);
}

void fields(auto& field, ShuffleWindow& window) {
  field("samples", window.samples);
  field("taken", window.taken);
  field("sample_tokens", window.sample_tokens);
  field("seed", window.seed);
  field("epoch", window.epoch);
  field("place", window.place);
  field("token", window.token);
}

void fields(auto& field, CorpusPosition& position) {
  field("name", position.name);
  field("weight", position.weight);
  field("samples", position.samples);
  field("epoch", position.epoch);
  field("place", position.place);
  field("files", position.files);
  field("open", position.open);
  field("window", position.window);
}

void fields(auto& field, DataPosition& position) {
  field("samples_consumed", position.samples_consumed);
  field("samples_to_skip", position.samples_to_skip);
  field("corpora", position.corpora);
}

void fields(auto& field, NumberedPosition& position) {
  field("name", position.name);
  field("weight", position.weight);
  field("files", position.files);
  field("names_digest", position.names_digest);
  field("epoch", position.epoch);
  field("file", position.file);
  field("token", position.token);
  field("file_tokens", position.file_tokens);
  field("file_bytes", position.file_bytes);
  field("window_taken", position.window_taken);
  field("samples", position.samples);
}

void fields(auto& field, TextRules& rules) {
  field("adds_bos", rules.adds_bos);
  field("bos_begins_document", rules.bos_begins_document);
  field("eos_ends_plain_text", rules.eos_ends_plain_text);
  field("markers", rules.markers);
}

void fields(auto& field, Sampling& data) {
  field("seq_len", data.seq_len);
  field("global_batch", data.global_batch);
  field("shuffle_seed", data.shuffle_seed);
}

}  // namespace titan
