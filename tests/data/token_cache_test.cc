// Text is tokenized once, whoever asks and whatever happens to them.
#include <fcntl.h>

#include <atomic>
#include <future>
#include <latch>
#include <thread>

#include "tests/data/compress.h"
#include "tests/data/corpus.h"
#include "tests/data/token_formats.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/data/encode_file.h"
#include "torchtitan_cpp/data/open_file.h"

namespace titan::testing {
namespace {

// The byte tokenizer, with a hook on each document.
class WatchedTokenizer final : public Tokenizer {
 public:
  int64_t vocab_size() const override { return bytes_->vocab_size(); }
  int32_t bos() const override { return bytes_->bos(); }
  int32_t eos() const override { return bytes_->eos(); }
  std::string_view kind() const override { return "watched"; }
  std::vector<std::string> pieces() const override { return {}; }
  std::string decode(std::span<const int32_t> ids) const override { return bytes_->decode(ids); }

  std::vector<int32_t> encode(std::string_view text) const override {
    ++calls;
    on_text(text);
    return bytes_->encode(text);
  }

  mutable std::atomic<int> calls = 0;
  std::function<void(std::string_view)> on_text = [](std::string_view) {};

 private:
  std::unique_ptr<Tokenizer> bytes_ = load_tokenizer("");
};

class Cache : public ::testing::Test {
 protected:
  Ids ids_of(const std::string& path, const Tokenizer& with) const {
    const Dataset dataset = dataset_in(path);
    const auto tokens = TokenCache(options, with).open(dataset, dataset.files.front(), {});
    Ids ids(tokens->size());
    tokens->read(0, ids);
    return ids;
  }
  Ids ids_of(const std::string& path) const { return ids_of(path, tokenizer); }

  std::vector<std::string> files_in(const std::string& below) const {
    std::vector<std::string> paths;
    for (const auto& entry : std::filesystem::directory_iterator(cache / below)) {
      if (entry.is_regular_file()) paths.push_back(entry.path());
    }
    return paths;
  }

  TemporaryFolder folder;
  TemporaryFolder cache;
  TokenOptions options{.cache_dir = cache.path()};
  WatchedTokenizer tokenizer;
};

TEST_F(Cache, IsKeyedByContentAndNotByName) {
  EXPECT_EQ(ids_of(write_file(folder, "a.txt", "one")), framed(*load_tokenizer(""), "one"));
  EXPECT_EQ(ids_of(write_file(folder, "copy.txt", "one")), ids_of(folder / "a.txt"));
  EXPECT_EQ(tokenizer.calls, 1);
  EXPECT_EQ(ids_of(write_file(folder, "a.txt", "two")), framed(*load_tokenizer(""), "two"));
}

TEST_F(Cache, IsKeyedByFormatFieldAndTokenizer) {
  const std::string content = R"({"text": "a", "body": "bc"})";
  EXPECT_EQ(ids_of(write_file(folder, "a.txt", content)).size(), content.size() + 2);
  EXPECT_EQ(ids_of(write_file(folder, "a.json", content)).size(), 3);
  options.text_field = "body";
  EXPECT_EQ(ids_of(folder / "a.json").size(), 4);
  ids_of(folder / "a.json", *load_tokenizer(""));
  EXPECT_EQ(files_in("v2").size(), 4);
}

TEST_F(Cache, NoticesAnEditThatKeepsTheSizeAndTheTime) {
  const std::string path = write_file(folder, "a.txt", "one");
  std::this_thread::sleep_for(std::chrono::seconds(3));  // a file that is newer gets no stamp
  ids_of(path);
  ASSERT_EQ(files_in("v2/stamps").size(), 1);
  const auto time = std::filesystem::last_write_time(path);
  write_file(folder, "a.txt", "two");
  std::filesystem::last_write_time(path, time);
  EXPECT_EQ(ids_of(path)[1], 't');
}

TEST_F(Cache, ADamagedEntryIsMadeAgain) {
  const Ids ids = ids_of(write_file(folder, "a.txt", "some text"));
  for (const size_t size : {0, 20, 40}) {
    std::filesystem::resize_file(files_in("v2").at(0), size);
    EXPECT_EQ(ids_of(folder / "a.txt"), ids);
  }
}

// A flipped bit, a hole of zeros and a block in the wrong place all leave ids within the vocabulary.
TEST_F(Cache, ChangedIdsAreNeverRead) {
  std::mt19937 random(2);
  for (const size_t letters : {10'000, 300'000}) {  // held whole, and read in place
    const std::string path = write_file(folder, "a.txt", random_text(random, {"a", "b", "c"}, letters));
    const Ids ids = ids_of(path);
    const std::string entry = files_in("v2").at(0);
    const std::string whole = read_file(entry);
    constexpr size_t kHeader = 32;
    constexpr size_t kBlock = 4096 + 8;
    for (const std::string& damage : {std::string(1, static_cast<char>(whole[kHeader + kBlock] ^ 1)),
                                      std::string(kBlock, '\0'), whole.substr(kHeader, kBlock)}) {
      OpenFile(entry, O_WRONLY).write_at(kHeader + kBlock, damage);
      expect_refusal([&] { ids_of(path); }, {entry, "checksum", "delete it"});
      std::filesystem::remove(entry);
      EXPECT_TRUE(ids_of(path) == ids);
    }
    std::filesystem::remove(entry);
  }
}

TEST_F(Cache, VerifyingReplacesExactlyTheDamagedEntries) {
  options.verify = true;
  std::mt19937 random(3);
  for (const size_t letters : {1, 2046, 300'000}) {  // the second fills one block
    const std::string path = write_file(folder, "a.txt", std::string(letters, 'a'));
    const Ids ids = ids_of(path);
    const std::string entry = files_in("v2").at(0);
    const std::string whole = read_file(entry);
    constexpr size_t kHeader = 32;
    const size_t anywhere = std::uniform_int_distribution(kHeader, whole.size() - 1)(random);
    for (const size_t place : {kHeader, anywhere, whole.size() - 1}) {
      const std::string flipped(1, static_cast<char>(whole[place] ^ 1));
      OpenFile(entry, O_WRONLY).write_at(static_cast<int64_t>(place), flipped);
      EXPECT_TRUE(ids_of(path) == ids);
      EXPECT_TRUE(read_file(entry) == whole);
    }
    tokenizer.calls = 0;
    ids_of(path);
    EXPECT_EQ(tokenizer.calls, 0);
    std::filesystem::remove(entry);
  }
}

TEST_F(Cache, AFailureLeavesNothingBehind) {
  expect_refusal([&] { ids_of(write_file(folder, "a.jsonl", "{\"text\": \"a\"}\noops")); }, {"a.jsonl:2"});
  tokenizer.on_text = [&](std::string_view) { write_file(folder, "a.txt", "grown"); };
  expect_refusal([&] { ids_of(write_file(folder, "a.txt", "a")); }, {"a.txt changed while"});
  EXPECT_THAT(files_in("v2"), ::testing::IsEmpty());
  EXPECT_THAT(files_in("v2/drafts"), ::testing::IsEmpty());

  options.cache_dir = folder / "a.txt/cache";
  expect_refusal([&] { ids_of(folder / "a.txt"); }, {"a.txt/cache", "training.token_cache_dir"});
}

TEST_F(Cache, OneWhoWaitsTakesOverFromOneWhoFails) {
  const Dataset dataset = dataset_in(write_file(folder, "a.txt", "text"));
  std::latch begun(1);
  std::latch may_fail(1);
  tokenizer.on_text = [&](std::string_view) {
    if (tokenizer.calls > 1) return;
    begun.count_down();
    may_fail.wait();
    fail("the first fails");
  };
  const TokenCache shared(options, tokenizer);
  auto first = std::async(std::launch::async, [&] { shared.open(dataset, dataset.files[0], {}); });
  begun.wait();
  EXPECT_EQ(shared.try_open(dataset, dataset.files[0], {}), nullptr);
  may_fail.count_down();
  EXPECT_EQ(shared.open(dataset, dataset.files[0], {})->size(), 6);
  EXPECT_THROW(first.get(), Error);
}

TEST_F(Cache, RanksShareOutTheFiles) {
  constexpr int kRanks = 3;
  for (const char letter : std::string("abcdefgh"))
    write_file(folder, letter + std::string(".txt"), {&letter, 1});
  std::latch at_once(kRanks);
  std::atomic<int> arrivals = 0;
  tokenizer.on_text = [&](std::string_view) {
    if (arrivals++ < 2) at_once.arrive_and_wait();
  };
  std::vector<std::unique_ptr<DataLoader>> ranks(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    ranks[rank] = std::make_unique<DataLoader>(
        LoaderOptions{{dataset_in(folder.path())}, options, 2, {rank, kRanks, kRanks}}, tokenizer);
  }
  at_once.arrive_and_wait();  // two files are being tokenized at the same time
  for (int sample = 0; sample < 24; ++sample) {
    EXPECT_EQ(ranks[sample % kRanks]->next_step(), (Ids{256, 'a' + sample % 8, 257}));
  }
  EXPECT_EQ(tokenizer.calls, 8);
}

TEST_F(Cache, AFewFilesAreFetchedAheadAndAStopEndsTheWait) {
  for (const std::optional<int64_t> seed : {std::optional<int64_t>(), std::optional<int64_t>(3)}) {
    const TemporaryFolder shards;
    std::atomic<int> fetched = 0;
    const std::string shard = zstd(std::string(1 << 23, 'a'));
    Dataset dataset{"remote"};
    for (int i = 0; i < 1024; ++i) {
      const std::string name = fmt::format("{}.txt.zst", i);
      dataset.files.push_back(
          {shards / name, DataFormat::kPlainText, 0, "", [&, name](const std::stop_token& stop) {
             if (fetched++ == 0) {
               write_file(shards, name, shard);
               return;
             }
             while (!stop.stop_requested()) std::this_thread::yield();
             throw Cancelled();
           }});
    }
    EXPECT_EQ(DataLoader({{dataset}, options, 99, {}, seed}, tokenizer).next_step().back(), 'a');
    EXPECT_LE(fetched, 2);
  }
}

TEST_F(Cache, TheSmallFilesOfALargeCorpusAreNotKept) {
  for (int i = 0; i < 70; ++i) write_file(folder, fmt::format("{}.txt", i), "small");
  write_file(folder, "large.txt", std::string(1 << 16, 'a'));
  EXPECT_EQ(tokenize_ahead(dataset_in(folder.path()), options, tokenizer).tokens, 70 * 7 + (1 << 16) + 2);
  EXPECT_EQ(files_in("v2").size(), 1);
}

TEST_F(Cache, ThreadsChangeNeitherTheTokensNorWhichDamageIsMet) {
  std::mt19937 random(1);
  std::string lines;
  Ids expected;
  for (int i = 0; i < 500; ++i) {
    const std::string text = random_text(random, {"a", "é", " "}, random() % 8000);
    lines += R"({"text": ")" + text + "\"}\n";
    const Ids ids = framed(tokenizer, text);
    expected.insert(expected.end(), ids.begin(), ids.end());
  }
  const DataFile good{write_file(folder, "good.jsonl", lines)};
  const DataFile bad{write_file(folder, "bad.jsonl", lines + "oops\n" + lines.substr(1))};
  for (const int threads : {1, 2, 7}) {
    Ids ids;
    const IdSink sink = [&](std::span<const int32_t> more, double) {
      ids.insert(ids.end(), more.begin(), more.end());
    };
    EXPECT_EQ(encode_file(good, {}, tokenizer, {threads}, sink).documents, 500);
    EXPECT_TRUE(ids == expected);
    expect_refusal([&] { encode_file(bad, {}, tokenizer, {threads}, sink); }, {"bad.jsonl:501:"});
  }
}

// Every parser of our own, on valid files with a few bytes changed. TITAN_FUZZ_ROUNDS makes it run longer.
TEST(Fuzzing, AMutatedFileIsReadOrRefusedByName) {
  const std::string lines =
      "{\"text\": \"a\\\"\\u00e9\\ud83d\\ude00\", \"n\": [NaN, {}]}\r\n\n{\"text\": \"é}\"}\n";
  const std::string array =
      "\xEF\xBB\xBF[\n {\"text\": \"a]\\\\\",\n  \"m\": {\"x\": [1e5]}},\n {\"text\": \"\"}\n]\n";
  const std::vector<int64_t> ids = {256, 1, 2, 257, 256, 3, 257};
  const std::vector<std::pair<std::string, std::string>> seeds = {
      {"a.jsonl", lines},
      {"a.json", array},
      {"b.json", "{\n \"text\": \"a\"\n}\n{\n \"text\": \"b\"\n}"},
      {"a.txt", "one\r\ntwo é 漢\r\n"},
      {"a.json.gz", gzip(lines) + gzip(lines)},
      {"a.json.zst", zstd(array)},
      {"a.bin", llm_c_file<uint16_t>(ids)},
      {"m.idx", megatron_index(8, 2, {4, 3})}};
  const std::string_view pieces = "{}[]\",:\\\r\n u0\xFF\xC3\x7F";
  const TemporaryFolder folder;
  write_file(folder, "m.bin", bytes_as<uint16_t>(ids));
  const std::unique_ptr<Tokenizer> bytes = load_tokenizer("");
  const char* rounds = std::getenv("TITAN_FUZZ_ROUNDS");
  std::mt19937 random(7);
  std::array<int, 2> outcomes{};
  for (int64_t round = rounds != nullptr ? std::stoll(rounds) : 4000; round > 0; --round) {
    auto [name, content] = seeds[round % seeds.size()];
    for (size_t edits = 1 + random() % 3; edits > 0 && !content.empty(); --edits) {
      const size_t at = random() % std::min<size_t>(content.size(), 1 + random() % 200);
      const size_t kind = random() % 9;
      if (kind < 2) content[at] = static_cast<char>(random());
      if (kind == 2 || kind == 3) content[at] = pieces[random() % pieces.size()];
      if (kind == 4 || kind == 5) content.insert(at, 1, pieces[random() % pieces.size()]);
      if (kind == 6) content.erase(at, 1 + random() % 4);
      if (kind == 7) content.insert(at, content.substr(random() % content.size(), random() % 30));
      if (kind == 8) content.resize(at);
    }
    std::filesystem::remove(folder / name);  // truncating a file makes ext4 write it out
    const DataFile file = dataset_in(write_file(folder, name, content)).files.front();
    try {
      if (file.format == DataFormat::kTokenFile) {
        EXPECT_LE(open_token_file(file.path, bytes->vocab_size(), "")->size(), file.bytes);
      } else {
        int64_t marks = 0;
        const int64_t documents = encode_file(file, {}, *bytes, {}, [&](auto more, double) {
                                    marks +=
                                        std::ranges::count_if(more, [](int32_t id) { return id >= 256; });
                                  }).documents;
        EXPECT_EQ(marks, 2 * documents);
      }
      ++outcomes[0];
    } catch (const Refusal& refusal) {
      EXPECT_THAT(refusal.what(), ::testing::StartsWith(folder.path()));
      ++outcomes[1];
    }
  }
  EXPECT_THAT(outcomes, ::testing::Each(::testing::Gt(200)));
}

TEST(OpenFile, AnIoErrorIsNoRefusal) {
  const OpenFile memory("/proc/self/mem", O_RDONLY);  // address 0 is not mapped
  try {
    memory.read_at(0, size_t{1});
    FAIL() << "it was read";
  } catch (const Error& cause) {
    EXPECT_THAT(cause.what(), ::testing::HasSubstr("cannot read /proc/self/mem"));
    EXPECT_EQ(dynamic_cast<const Refusal*>(&cause), nullptr);
  }
}

}  // namespace
}  // namespace titan::testing
