#include "incident/store/store.h"

#include <unistd.h>

#include "diagnose/diagnose.h"
#include "unit/incident/session_fixture.h"

namespace cuwarden::incident {
namespace {

TEST_F(SessionTest, SavesSelfContainedPrivateIncident) {
  add_allocation(kBufferAddress, kBufferBytes, add_python_stack(1));
  add_launch(1 << 16, add_python_stack(2));
  add_fault();
  const fs::path directory = collect_and_save();
  fs::remove_all(session);
  fs::remove(script);

  EXPECT_EQ(find_latest_incident(), directory);
  const finding::Finding finding = diagnose::diagnose_incident(load_incident(directory)).findings.at(0);
  EXPECT_EQ(finding.find_buffer()->offset, kBufferBytes);
  EXPECT_EQ(finding.launch->launched_at.at(0).text, "step()");
  for (const auto& entry : fs::recursive_directory_iterator(temporary_directory / "state/incidents")) {
    EXPECT_EQ(entry.status().permissions() & (fs::perms::group_all | fs::perms::others_all), fs::perms::none);
  }
}

TEST_F(SessionTest, RemovesOnlyDumpsOfReplacedIncident) {
  add_fault();
  const fs::path directory = collect_and_save();
  replace_file(directory / "123.core.zst", "the user's");
  Incident next;
  save_incident(next, directory);
  EXPECT_TRUE(fs::exists(directory / "123.core.zst"));
  EXPECT_FALSE(fs::exists(directory / (std::to_string(getpid()) + ".core.zst")));
}

TEST_F(SessionTest, RemovesOldestIncidentsFirst) {
  const fs::path incidents = create_incident_directory().parent_path();
  for (int day = 10; day < 40; ++day) {
    const fs::path directory = incidents / ("202001" + std::to_string(day));
    fs::create_directory(directory);
    replace_file(directory / kIncidentFile, "");
    fs::resize_file(directory / kIncidentFile, 9'000'000);
  }
  collect_and_save();
  EXPECT_LE(compute_directory_size(incidents), 200'000'000);
  EXPECT_FALSE(fs::exists(incidents / "20200110"));
  EXPECT_TRUE(fs::exists(incidents / "20200139"));
}

}  // namespace
}  // namespace cuwarden::incident
