#include "incident/store/serialization.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/files.h"
#include "diagnose/diagnose.h"
#include "unit/incident/session_fixture.h"

namespace cuwarden::incident {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// The incidents of earlier releases lose no value when today's code reads them and writes them again.
TEST(StoredIncident, KeepsEveryKeyAndValue) {
  const std::vector<fs::path> directories = list_directory("formats/v1/incidents");
  ASSERT_EQ(directories.size(), 10);
  for (const fs::path& directory : directories) {
    const std::string stored_text = read_file(directory / "incident.json");
    nlohmann::json stored = nlohmann::json::parse(stored_text).flatten();
    nlohmann::json rewritten = nlohmann::json::parse(serialize_incident(parse_incident(stored_text))).flatten();
    stored.erase("/cuwarden_incident");
    for (const auto& [key, value] : stored.items()) {
      // flatten() gives null for an empty object, which may have gained members.
      if (!value.is_null()) {
        EXPECT_EQ(rewritten[key], value) << directory << key;
      }
    }
  }
}

TEST(StoredIncident, KeepsTheBytesOfKeysThatTheFirstReleaseLacks) {
  const std::string stored_text = read_file("formats/later_keys/incident.json");
  const std::string rewritten_text = serialize_incident(parse_incident(stored_text));
  EXPECT_EQ(rewritten_text, stored_text) << "after adding a key, add it to this file too";
}

TEST(StoredIncident, NamesTheKeyAndTheValueInAnError) {
  const auto make_parse_call = [](const std::string& members) {
    return [=] { parse_incident(R"({"cuwarden_incident": 1, )" + members + "}", "FILE"); };
  };
  EXPECT_THAT(make_parse_call(R"("job": {"exit": {"code": "1"}})"),
              ThrowsMessage<FormatError>(
                  HasSubstr(R"(FILE is corrupted: job.exit.code: wrong type: expected an integer, found "1")")));
  EXPECT_THAT(make_parse_call(R"("machine": {"gpus": [{"test": {"verdict": 3}}]})"),
              ThrowsMessage<FormatError>(
                  HasSubstr("machine.gpus.0.test.verdict: out of range: expected a known enumerator, found 3")));
  EXPECT_THAT(make_parse_call(R"("processes": [{"live_stacks": {"1": {"python": [7]}}}])"),
              ThrowsMessage<FormatError>(HasSubstr("live_stacks.1.python: index 7 is out of range for 0 frames")));
  EXPECT_THAT(make_parse_call(R"("processes": [{"notes": [{"note": 99}]}])"),
              ThrowsMessage<VersionError>(HasSubstr("FILE has note type 99")));
}

TEST_F(SessionTest, RoundTripsIncidentAndRejectsCorruptedJson) {
  add_allocation(kBufferAddress, kBufferBytes, add_python_stack(1));
  add_launch(1 << 16, add_python_stack(2));
  add_fault();
  writer->add_diagnostic(trace::StalePointer{.node = {.kernel = kernel}, .pointer = kBufferAddress});
  const std::string text = serialize_incident(collect_incident(session, {.command = {"a", ""}}));
  EXPECT_EQ(serialize_incident(parse_incident(text)), text);
  for (size_t size = 0; size < text.size() - 1; size += 7)
    EXPECT_THROW(parse_incident(text.substr(0, size)), std::runtime_error);
  const auto expect_parse_error = [](const char* json, const char* expected_message) {
    EXPECT_THAT([&] { parse_incident(json); }, ThrowsMessage<std::runtime_error>(HasSubstr(expected_message)));
  };
  expect_parse_error(R"({"cuwarden_incident": 2})", "use a newer one");
  expect_parse_error(R"([1])", "not an incident");
  expect_parse_error(R"({"cuwarden_incident": 1, "job": 5})", "wrong type");
  expect_parse_error(R"({"cuwarden_incident": 1, "processes": [{"host_stacks": {"1": {"native": [7]}}}]})",
                     "out of range");
}

TEST(ParseIncident, AcceptsFixedSizeArraysOfOtherReleases) {
  const auto parse_skip_counts = [](const std::string& elements) {
    return parse_incident(R"({"cuwarden_incident": 1, "job": {"verified": {"skipped": [)" + elements + "]}}}")
        .job.verified.skipped;
  };
  auto expected = trace::VerificationCounters().skipped;
  expected[0] = 7;
  expected[1] = 8;
  EXPECT_EQ(parse_skip_counts("7, 8"), expected);

  std::string longer_array = "7, 8";
  for (size_t index = 0; index < expected.size(); ++index) longer_array += ", 0";
  EXPECT_EQ(parse_skip_counts(longer_array), expected);
}

TEST_F(SessionTest, DiagnosesIncidentWithArbitraryValuesWithoutCrashing) {
  add_allocation(kBufferAddress, kBufferBytes, add_python_stack(1));
  add_launch(1 << 16, add_python_stack(2));
  add_fault();
  const Incident original = collect_incident(session, {});
  const std::string text = serialize_incident(original);
  size_t diagnosed = 0;
  for (size_t offset = 0; (offset = text.find(':', offset + 1)) != std::string::npos;) {
    if (std::isdigit(text[offset + 1]) == 0) continue;
    for (const char* value : {"0", "3", "18446744073709551615"}) {
      Incident incident;
      try {
        incident = parse_incident(std::string(text).replace(
            offset + 1, text.find_first_not_of("0123456789", offset + 1) - offset - 1, value));
      } catch (const std::runtime_error&) {
        continue;
      }
      incident.processes.at(0).state = original.processes.at(0).state;
      diagnosed += diagnose::diagnose_incident(incident).findings.size();
    }
  }
  EXPECT_GT(diagnosed, 100);
}

}  // namespace
}  // namespace cuwarden::incident
