#include "gpu/xid/kernel_log.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <format>
#include <regex>
#include <set>

namespace cuwarden::gpu {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::string read_log_fixture(const std::string& name) { return read_file("kernel-logs/" + name); }

std::set<int> collect_codes(const KernelLog& log) {
  std::set<int> codes;
  for (const XidEvent& event : log.events) {
    if (event.code) codes.insert(*event.code);
  }
  return codes;
}

// Serializes every field that a report uses.
std::string summarize_log(const KernelLog& log) {
  std::string text(gpu::to_string(log.action));
  for (const XidEvent& event : log.events) {
    text += std::format("\n{} {} {} x{} {} {:x} {}", event.code.value_or(-1), event.pci, event.uuid, event.count,
                        event.meaning.text, event.address.value_or(0), event.write.value_or(false));
    for (const NamedProcess& process : event.processes) text += std::format(" {}", process.pid);
  }
  return text;
}

std::string replace_pattern(const std::string& text, const char* pattern, const char* replacement) {
  return std::regex_replace(text, std::regex(pattern), replacement);
}

XidEvent parse_single_event(std::string_view text) {
  const KernelLog log = parse_kernel_log(text);
  EXPECT_EQ(log.events.size(), 1) << text;
  return log.events.at(0);
}

struct LogExpectation {
  const char* file;
  std::set<int> codes;
  Action action;
};

void PrintTo(const LogExpectation& expectation, std::ostream* out) { *out << expectation.file; }

class Fixture : public ::testing::TestWithParam<LogExpectation> {};

INSTANTIATE_TEST_SUITE_P(Readme, Fixture,
                         ::testing::Values(LogExpectation{"real-h100-dmesg.txt", {13, 31, 43}, Action::restart_program},
                                           LogExpectation{"old-driver-syslog.txt", {8, 13}, Action::restart_program},
                                           LogExpectation{"journal-ecc.txt", {48, 63, 94, 154}, Action::reset_gpu},
                                           LogExpectation{"pasted-in-a-ticket.txt", {31, 45, 119}, Action::reset_gpu},
                                           LogExpectation{"kmsg-mig.txt", {43, 999}, Action::none},
                                           LogExpectation{"lost-without-xid.txt", {}, Action::reboot}));

TEST_P(Fixture, ReportsExpectedCodesAndAction) {
  const KernelLog log = parse_kernel_log(read_log_fixture(GetParam().file));
  EXPECT_EQ(collect_codes(log), GetParam().codes);
  EXPECT_EQ(log.action, GetParam().action);
}

TEST_P(Fixture, IgnoresEncodingAndQuoting) {
  const std::string text = read_log_fixture(GetParam().file);
  std::string utf16 = "\xff\xfe";
  for (const char c : text) utf16 += {c, '\0'};
  for (const std::string& variant :
       {replace_pattern(text, "\n", "\r\n"), replace_pattern(text, "\n", "\r"), "\xef\xbb\xbf" + text, utf16,
        text.substr(0, text.size() - 1), replace_pattern(text, "\n", "\n> > "), replace_pattern(text, "\n", "  \n"),
        replace_pattern(text, "NVRM: ", "\x1b[33mNVRM: \x1b[0m\x1b[31m"), replace_pattern(text, "Xid ", "Xid\n> "),
        replace_pattern(text, " ", "\xc2\xa0"), std::string(100'000, 'V') + "\n" + text}) {
    EXPECT_EQ(summarize_log(parse_kernel_log(variant)), summarize_log(parse_kernel_log(text)))
        << variant.substr(0, 200);
  }
}

TEST_P(Fixture, ReportsNoSpuriousEventWhenTruncated) {
  const std::string text = read_log_fixture(GetParam().file).substr(0, 1200);
  for (size_t size = 0; size < text.size(); ++size) {
    const KernelLog log = parse_kernel_log(text.substr(0, size));
    ASSERT_THAT(collect_codes(log), ::testing::IsSubsetOf(GetParam().codes));
    ASSERT_LE(log.action, GetParam().action);
    for (const XidEvent& event : log.events) ASSERT_EQ(event.address.value_or(0) % 4096, 0);
  }
}

RC_GTEST_PROP(KernelLog, IgnoresChunkBoundaries, ()) {
  static const std::string text = read_log_fixture("real-h100-dmesg.txt") + read_log_fixture("pasted-in-a-ticket.txt") +
                                  read_log_fixture("lost-without-xid.txt") + read_log_fixture("journal-ecc.txt") +
                                  read_log_fixture("real-h100-dmesg.txt");
  const auto chunk_size = *rc::gen::resize(100, rc::gen::inRange<size_t>(1, 3000));
  KernelLogReader reader;
  for (size_t offset = 0; offset < text.size(); offset += chunk_size)
    reader.feed_bytes(std::string_view(text).substr(offset, chunk_size));
  RC_ASSERT(summarize_log(reader.get_log()) == summarize_log(parse_kernel_log(text)));
}

TEST(KernelLog, AggregatesLinesOfBurst) {
  const auto events = parse_kernel_log(read_log_fixture("real-h100-dmesg.txt")).events;
  ASSERT_EQ(events.size(), 3);
  EXPECT_THAT(events[0].processes, ElementsAre(NamedProcess{749, "faults"}, NamedProcess{768, "faults"}));
  EXPECT_FALSE(events[0].address) << "its two faults were at different addresses";
  EXPECT_EQ(events[1].count, 16);
  EXPECT_THAT(events[1].units, ElementsAre("GPC 1, TPC 5", "GPC 4, TPC 5", "GPC 1, TPC 4"));
  EXPECT_EQ(events[2].uptime, 44.265033);
}

TEST(KernelLog, StartsNewEventAfterTimeGap) {
  for (const auto& [first, within_gap, after_gap] :
       {std::tuple{"[ 1.000000]", "[ 9.000000]", "[ 30.000000]"},
        {"Mar  4 09:12:01 box kernel:", "Mar  4 09:12:02 box kernel:", "Mar  4 10:12:02 box kernel:"},
        {"4,1,1000000,-;", "4,2,2000000,-;", "4,3,90000000,-;"}}) {
    const auto log = parse_kernel_log(
        std::format("{1}{0}{2}{0}{3}{0}", " NVRM: Xid (PCI:0000:01:00): 13, x\n", first, within_gap, after_gap));
    ASSERT_EQ(log.events.size(), 2) << first;
    EXPECT_EQ(log.events[0].count, 2);
  }
}

TEST(KernelLog, ParsesWrappedMessage) {
  const XidEvent event = parse_kernel_log(read_log_fixture("pasted-in-a-ticket.txt")).events.at(0);
  EXPECT_EQ(event.pci, "0000:c1:00");
  EXPECT_EQ(event.address, 0x7f102c400000);
  EXPECT_EQ(event.write, true);
  EXPECT_EQ(event.time_text, "Tue Jun  2 18:01:40 2026");
}

TEST(KernelLog, IdentifiesGpuByUuidAndAddress) {
  EXPECT_EQ(parse_kernel_log(read_log_fixture("journal-ecc.txt")).events.at(0).uuid,
            "GPU-11111111-2222-3333-4444-555555555555");
  EXPECT_EQ(parse_kernel_log(read_log_fixture("old-driver-syslog.txt")).events.at(0).pci, "0000:02:00");
  const XidEvent lost = parse_single_event(read_log_fixture("lost-without-xid.txt"));
  EXPECT_TRUE(lost.lost);
  EXPECT_EQ(lost.pci, "0000:41:00");
  EXPECT_EQ(
      parse_single_event(
          "3,9,5,-;NVRM: The NVIDIA GPU 0000:41:00.0\\x0aNVRM: (PCI ID: 10de:2684) has\\x0aNVRM: fallen off the bus")
          .pci,
      "0000:41:00");
}

TEST(KernelLog, AssignsWpr2ToTheGpuThatThenFailsToInitialize) {
  const KernelLog log = parse_kernel_log(
      "NVRM: GPU1 _kgspBootGspRm: unexpected WPR2 already up, cannot proceed with booting GSP\n"
      "NVRM: GPU 0000:3c:00.0: RmInitAdapter failed! (0x62:0x40:2028)\n");
  ASSERT_EQ(log.events.size(), 2);
  EXPECT_EQ(log.events[0].pci, "0000:3c:00");
}

TEST(KernelLog, DetectsMigInstance) {
  EXPECT_TRUE(parse_single_event("NVRM: Xid (PCI:0000:01:00 GPU-I:05 GPU-CI:00): 94, Contained").in_mig_instance);
  EXPECT_FALSE(parse_single_event("NVRM: Xid (PCI:0000:01:00): 94, Contained").in_mig_instance);
}

TEST(KernelLog, FindsFatalStatesWithoutAnXid) {
  for (const auto& [line, pci, action] :
       {std::tuple{"GPU 0000:01:00.0: RmInitAdapter failed! (0x62:0x40:2028)", "0000:01:00", Action::reset_gpu},
        {"GPU0 _kgspBootGspRm: unexpected WPR2 already up, cannot proceed with booting GSP", "", Action::reset_gpu},
        {"Rate limiting GSP RPC error prints for GPU at PCI:0000:0a:00 (printing 1 of every 30).  The GPU likely needs "
         "to be reset.",
         "0000:0a:00", Action::reset_gpu},
        {"nvGpuOpsReportFatalError: uvm encountered global fatal error 0x60, requiring os reboot to recover.", "",
         Action::reboot},
        {"GPU at 0000:02:00.0 has fallen off the bus.", "0000:02:00", Action::reboot}}) {
    const XidEvent event = parse_single_event(std::string("NVRM: ") + line);
    EXPECT_EQ(event.pci, pci);
    EXPECT_EQ(event.meaning.action, action);
  }
  EXPECT_EQ(
      parse_single_event("NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.\nNVRM: GPU 0000:01:00.0: GPU has "
                         "fallen off the bus.")
          .code,
      79);
}

TEST(KernelLog, DerivesActionFromMessageText) {
  for (const auto& [message, action] :
       {std::pair{"149, NETIR_LINK_EVT Fatal XC0 i0 Link 00", Action::reset_gpu},
        {"145, RLW_RXPIPE Nonfatal XC0 i0 Link 13", Action::none},
        {"74, NVLink: fatal error detected on link 2", Action::reset_gpu},
        {"74, NVLink: error on link 2\n[ 5.000000] usb: fatal", Action::none},
        {"154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)", Action::reboot},
        {"154, GPU recovery action changed from 0x0 (None) to\n0x1 (GPU Reset Required)", Action::reset_gpu},
        {"154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)", Action::none}}) {
    EXPECT_EQ(parse_single_event(std::string("NVRM: Xid (PCI:0000:01:00): ") + message).meaning.action, action)
        << message;
  }
}

TEST(KernelLog, IgnoresLinesThatResembleXids) {
  EXPECT_THAT(
      parse_kernel_log(
          "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal\nI keep getting Xid 79, help\n"
          "NVRM: loading NVIDIA UNIX x86_64 Kernel Module\nNVRM: Xid (nowhere): 79, x\nMy GPU has fallen off the bus")
          .events,
      IsEmpty());
}

TEST(KernelLog, BoundsEventCountAndKeepsMostSevereAction) {
  KernelLogReader reader;
  for (int i = 0; i < 5000; ++i)
    reader.feed_bytes(std::format("[{}.000000] NVRM: Xid (PCI:0000:01:00): 43, pid={}, name=a, x\n", i * 100, i + 1));
  ASSERT_EQ(reader.get_log().events.size(), 20);
  EXPECT_EQ(reader.get_log().events.back().processes.back().pid, 5000);
  for (int i = 0; i < 5000; ++i) reader.feed_bytes(std::format("NVRM: Xid (PCI:0000:01:00): {}, x\n", 1000 + i));
  reader.feed_bytes("NVRM: Xid (PCI:0000:01:00): 79, x\n");
  EXPECT_EQ(reader.get_log().events.size(), 1000);
  EXPECT_EQ(reader.get_log().dropped_line_count, 4021);
  EXPECT_EQ(reader.get_log().action, Action::reboot);
}

}  // namespace
}  // namespace cuwarden::gpu
