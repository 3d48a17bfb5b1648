// Compares register usage and liveness with the life ranges that nvdisasm prints. CUWARDEN_CUBINS=DIRECTORY checks the
// cubins in DIRECTORY instead of the fixtures.
#include "code/analysis/liveness.h"

#include <sstream>

#include "unit/code/checked_fixtures.h"

namespace cuwarden::code {
namespace {

struct LifeRangeRow {
  size_t index = 0;
  std::string text;
  RegisterSet reads, writes, live;
};

// `header` has a row with the names of the register files, and then the digits of each column's number from the top.
std::map<size_t, Register> parse_register_columns(const std::vector<std::string>& header) {
  const std::map<std::string, Register, std::less<>> files = {
      {"GPR", 0}, {"PRED", kFirstPredicate}, {"UGPR", kFirstUniformRegister}, {"UPRED", kFirstUniformPredicate}};
  std::map<size_t, Register> columns;
  for (size_t column = 0; column < header[0].size(); ++column) {
    std::string digits, file;
    for (const std::string& row : header) {
      if (std::isdigit(row[column]) != 0) digits += row[column];
    }
    if (digits.empty()) continue;
    std::istringstream(header[0].substr(header[0].rfind('|', column) + 1)) >> file;
    columns[column] = files.at(file.substr(0, file.find('|'))) + std::stoi(digits);
  }
  return columns;
}

std::map<std::string, std::vector<LifeRangeRow>> read_life_ranges(Bytes cubin) {
  std::map<std::string, std::vector<LifeRangeRow>> rows_by_section;
  std::istringstream listing(disassemble_bytes("-c -plr -lrm narrow", cubin));
  std::string section;
  std::vector<std::string> header;
  std::map<size_t, Register> columns;
  for (std::string line; std::getline(listing, line);) {
    if (line.starts_with("\t.section\t")) section = line.substr(10, line.find(',') - 10);
    const size_t start = line.find("// |");
    if (start == std::string::npos) continue;
    const std::string table = line.substr(start);
    if (table.contains("GPR") || table.contains("PRED") || !header.empty()) header.push_back(table);
    if (table.contains('#')) columns = parse_register_columns(std::exchange(header, {}));
    if (!line.starts_with("        /*")) continue;
    LifeRangeRow row{std::stoul(line.substr(10), nullptr, 16) / kInstructionSize, line.substr(0, line.find(';'))};
    for (const auto& [column, reg] : columns) {
      row.reads[reg] = table[column] == 'v' || table[column] == 'x';
      row.writes[reg] = table[column] == '^' || table[column] == 'x';
      row.live[reg] = row.reads[reg] || table[column] == ':';
    }
    rows_by_section[section].push_back(std::move(row));
  }
  return rows_by_section;
}

std::string list_register_numbers(const RegisterSet& registers) {
  std::string text;
  for (size_t reg = 0; reg < kRegisterCount; ++reg) text += registers[reg] ? std::format(" {}", reg) : "";
  return text;
}

std::vector<InstructionWord> copy_words(Bytes code) {
  std::vector<InstructionWord> words(code.size() / kInstructionSize);
  std::memcpy(words.data(), code.data(), words.size() * kInstructionSize);
  return words;
}

TEST(Liveness, CoversTheLifeRangesOfNvdisasm) {
  const RegisterSet analyzed = kThreadRegisters | RegisterSet(0x7f) << kFirstPredicate;
  std::set<std::string> failed_checks;
  size_t row_count = 0;
  for (const fs::path& path : list_test_cubins()) {
    const CheckedFixture fixture(path);
    const int sm = fixture.cubin.get_sm();
    for (const auto& [name, rows] : read_life_ranges(fixture.cubin.get_bytes())) {
      const Bytes code = fixture.cubin.find_section(name).value().bytes;
      const ControlFlowGraph graph(code, sm);
      const Liveness liveness(graph, copy_words(code), sm, false);
      // Around calls, nvdisasm assumes the ABI's registers. It also keeps the stack pointer live.
      const auto is_call = [&](const LifeRangeRow& row) {
        return graph[row.index].op == Op::call || graph[row.index].op == Op::ret;
      };
      const bool has_calls = std::ranges::any_of(rows, is_call);
      const std::vector<bool> is_reachable = graph.compute_reachable(0);
      // It does not know that R2P writes predicates.
      const bool has_r2p = std::ranges::any_of(rows, [](const LifeRangeRow& row) { return row.text.contains("R2P"); });
      const RegisterSet killable = has_r2p ? kThreadRegisters : analyzed;
      for (const LifeRangeRow& row : rows) {
        if (is_call(row)) continue;
        ++row_count;
        const Instruction& instruction = graph[row.index];
        const RegisterUsage& usage = liveness.get_usage(row.index);
        const auto expect_none = [&](std::string_view check, const RegisterSet& registers) {
          if (registers.any() && failed_checks.insert(std::format("{} {} {}", sm, check, instruction.mnemonic)).second)
            ADD_FAILURE() << path << " " << check << list_register_numbers(registers) << row.text;
        };
        const RegisterSet merged = instruction.guard != kAlways ? instruction.writes : RegisterSet();
        expect_none("unlisted reads", row.reads & analyzed & ~usage.reads & ~merged);
        // nvdisasm lists the predicate that enables an asynchronous copy as written too.
        if (!instruction.copy_target) expect_none("unlisted writes", row.writes & ~instruction.writes);
        expect_none("false kills", usage.kills & killable & ~row.writes);
        if (!has_calls && (row.index == 0 || is_reachable[row.index]))
          expect_none("not live", (row.live & killable & ~liveness.get_live_registers(row.index) & ~merged).reset(1));
      }
    }
  }
  EXPECT_GT(row_count, 0);
}

RegisterSet get_last_free_registers(std::span<const InstructionWord> words, int sm) {
  const ControlFlowGraph graph(std::as_bytes(words), sm);
  return Liveness(graph, words, sm, false).get_free_registers(words.size() - 1);
}

TEST(Liveness, KeepsQueuedOperandsUntilTheWait) {
  const InstructionWord load = set_scheduling(encode_global_load(2, 4, 4, 0, 90), {.write_scoreboard = 3});
  for (const uint8_t wait_mask : {0, 1 << 2, 1 << 3}) {
    const RegisterSet free_registers =
        get_last_free_registers(std::array{load, set_scheduling(encode_nop(), {.wait_mask = wait_mask})}, 90);
    for (const Register reg : {2, 4, 5}) EXPECT_EQ(free_registers[reg], wait_mask == 1 << 3) << reg;
  }
}

TEST(Liveness, KeepsPendingWriteUnderOppositeGuard) {
  const Operand guard = make_register(kFirstPredicate);
  const std::array words = {
      set_scheduling(set_guard(encode_global_load(2, 4, 4, 0, 90), guard), {.write_scoreboard = 3}),
      set_scheduling(set_guard(encode_move(2, make_immediate(0)), negate_operand(guard)), {}),
      set_scheduling(encode_nop(), {})};
  EXPECT_FALSE(get_last_free_registers(words, 90)[2]);
}

TEST(Liveness, KeepsSourcesOfQueuedDoubleArithmeticWithoutScoreboard) {
  const InstructionWord multiply = 0x0000000604027228;  // DMUL R2, R4, R6
  const std::array words = {set_scheduling(multiply, {}), set_scheduling(encode_nop(), {})};
  for (const int sm : kArchitectures) EXPECT_EQ(get_last_free_registers(words, sm)[6], sm == 90 || sm == 100) << sm;
}

}  // namespace
}  // namespace cuwarden::code
