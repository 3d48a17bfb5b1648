#include "unit/code/transform/probe_harness.h"

namespace cuwarden::code {
namespace {

class UninitProbes : public ::testing::TestWithParam<ExecutionMode> {
 protected:
  static constexpr unsigned kLane = 19;

  // Only `kLane` has an index other than 0. Returns the offset and the mask of matching words of each record.
  static std::vector<std::pair<uint64_t, uint32_t>> find_uses(const char* kernel, int index,
                                                              std::vector<uint32_t> unwritten_words,
                                                              uint32_t isolated_words = kAllWords) {
    LaunchInputs inputs{.unwritten_words = std::move(unwritten_words), .isolated_words = isolated_words};
    inputs.indices[kLane] = index;
    const ProbeHarness harness(GetParam().first, GetParam().second, {kernel}, {.uninit = true});
    std::vector<std::pair<uint64_t, uint32_t>> uses;
    const bool is_shared = std::string_view(kernel).contains("shared");
    for (const auto& [site, record, count] : harness.list_recorded_sites(inputs, !is_shared || index < 32)) {
      EXPECT_EQ(site.kind, SiteKind::uninitialized_use);
      EXPECT_EQ(record.thread[0], kLane);
      EXPECT_EQ(count, 1);
      uses.emplace_back(record.address - (!is_shared               ? kData.begin
                                          : GetParam().first >= 90 ? 1024
                                                                   : 0),
                        +record.site.source);
    }
    return uses;
  }
};

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

TEST_P(UninitProbes, RecordsOnlyTheLoadOfAnUnwrittenWord) {
  for (const int word : {40, 41, 42, 43}) {
    for (const char* kernel : {"add_to_word", "add_atomically"}) {
      EXPECT_THAT(find_uses(kernel, word, {static_cast<uint32_t>(word)}), ElementsAre(Pair(4 * word, 1))) << kernel;
      EXPECT_THAT(find_uses(kernel, word, {word - 1U, word + 1U}), IsEmpty()) << kernel;
    }
  }
  EXPECT_THAT(find_uses("add_to_half", 83, {41}), ElementsAre(Pair(166, 1)));
}

TEST_P(UninitProbes, IgnoresCopiedAndDiscardedWords) {
  EXPECT_THAT(find_uses("copy_word", 41, {41}), IsEmpty());
  EXPECT_THAT(find_uses("add_to_selected_word", 41, {41}), IsEmpty());
  EXPECT_THAT(find_uses("add_vector_words", 5, {20, 22}), IsEmpty());
  EXPECT_THAT(find_uses("add_vector_words", 5, {20, 22, 23}), ElementsAre(Pair(80, 0b1000)));
}

TEST_P(UninitProbes, NeedsNeighborWhereIntegersMayBeRandom) {
  EXPECT_THAT(find_uses("add_to_word", 41, {41, 43}, 0), IsEmpty());
  EXPECT_THAT(find_uses("add_to_word", 41, {40, 41}, 0), ElementsAre(Pair(164, 1)));
  EXPECT_THAT(find_uses("add_to_word", 41, {41, 42}, 0), ElementsAre(Pair(164, 1)));
}

TEST_P(UninitProbes, FillsSharedMemoryAtEntry) {
  EXPECT_THAT(find_uses("add_to_shared_word", 31, {}), IsEmpty());
  for (const int word : {32, 200, 255})
    EXPECT_THAT(find_uses("add_to_shared_word", word, {}), ElementsAre(Pair(4 * word, 1)));
}

INSTANTIATE_TEST_SUITE_P(, UninitProbes, ::testing::ValuesIn(kExecutionModes), format_parameter_name);

}  // namespace
}  // namespace cuwarden::code
