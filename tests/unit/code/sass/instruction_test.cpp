// Compares the decoder with nvdisasm. CUWARDEN_CUBINS=DIRECTORY checks the cubins in DIRECTORY instead of the fixtures.
#include <gtest/gtest.h>

#include <format>
#include <fstream>
#include <map>
#include <regex>
#include <set>
#include <sstream>

#include "base/files.h"
#include "base/print.h"
#include "code/container/cubin.h"
#include "code/sass/float_operands.h"
#include "support/temporary_directory.h"

namespace cuwarden::code {
namespace {

using Tokens = std::vector<std::string>;

Tokens split_text(const std::string& text, const char* separators) {
  Tokens tokens;
  for (size_t offset = 0; (offset = text.find_first_not_of(separators, offset)) != std::string::npos;
       offset += tokens.back().size()) {
    tokens.push_back(text.substr(offset, text.find_first_of(separators, offset) - offset));
  }
  return tokens;
}

// One line of nvdisasm's listing.
struct DisassembledLine {
  std::string guard, mnemonic;
  Tokens modifiers, operands;

  explicit DisassembledLine(std::string text) {
    for (size_t offset = 0; (offset = text.find(".reuse")) != std::string::npos;) text.erase(offset, 6);
    operands = split_text(text, " ,");
    if (operands[0][0] == '@') guard = pop_operand().substr(1);
    modifiers = split_text(pop_operand(), ".");
    mnemonic = modifiers[0];
  }
  std::string pop_operand() {
    std::string first = operands.front();
    operands.erase(operands.begin());
    return first;
  }
  bool has_modifier(std::initializer_list<std::string_view> candidates) const {
    return std::ranges::find_first_of(modifiers, candidates) != modifiers.end();
  }
};

std::string format_register(Register reg) {
  if (reg == kZeroRegister || reg == kTruePredicate) return "";
  if (reg >= kFirstUniformPredicate) return std::format("UP{}", reg - kFirstUniformPredicate);
  if (reg >= kFirstPredicate) return std::format("P{}", reg - kFirstPredicate);
  return reg >= kFirstUniformRegister ? std::format("UR{}", reg - kFirstUniformRegister) : std::format("R{}", reg);
}

// Drops operands that have no effect, and normalizes negations and numbers.
Tokens normalize_tokens(Tokens tokens) {
  for (std::string& token : tokens) {
    if (token.starts_with("0x") || token.starts_with("-0x")) {
      token = std::to_string(static_cast<uint32_t>(std::stoull(token, nullptr, 16)));
    }
    if (token.starts_with('!') || token.starts_with('~')) token[0] = '-';
    if (token.ends_with("RZ") || token.ends_with("PT") || token == "-") token.clear();
  }
  std::erase(tokens, "");
  return tokens;
}

std::string format_operand(const Operand& operand) {
  const std::string sign = operand.negated ? "-" : "";
  if (operand.kind == Operand::Kind::reg) return sign + format_register(operand.reg);
  if (operand.kind == Operand::Kind::immediate) return std::format("{:#x}", operand.value);
  return std::format("{}c[{:#x}][{:#x}]", sign, operand.bank, operand.value);
}

void check_address(const MemoryOperand& memory, std::string operand, const DisassembledLine& line) {
  if (operand.starts_with("c[")) {
    EXPECT_EQ(std::stoul(operand.substr(2), nullptr, 16), memory.bank);
  }
  operand.erase(0, operand.rfind('['));
  Tokens reference = split_text(operand, "[]+.");
  const bool narrow = std::erase(reference, "U32") != 0;
  const bool wide =
      std::erase(reference, "64") != 0 || (line.has_modifier({"E"}) && !narrow && memory.space != AddressSpace::shared);
  if (memory.base != kZeroRegister) {
    EXPECT_EQ(memory.wide, wide);
  }
  std::erase(reference, "0x0");
  reference = normalize_tokens(reference);
  Tokens decoded = normalize_tokens(
      {format_register(memory.base), memory.scale > 1 ? std::format("X{}", memory.scale) : "",
       format_register(memory.uniform), memory.offset != 0 ? std::format("{:#x}", memory.offset) : ""});
  EXPECT_EQ(decoded, reference);
}

void check_memory(const Instruction& decoded, const DisassembledLine& line) {
  const MemoryOperand& memory = *decoded.memory;
  Tokens addresses = line.operands;
  std::erase_if(addresses, [](const std::string& token) { return !token.ends_with(']'); });
  ASSERT_EQ(addresses.size(), decoded.copy_target ? 2 : 1);
  check_address(memory, addresses.back(), line);
  if (decoded.copy_target) check_address(*decoded.copy_target, addresses.front(), line);

  const bool matrix = line.has_modifier({"LDSM", "STSM"});
  const int width = line.has_modifier({"256"})                                            ? 32
                    : line.has_modifier({"128", "F32x4", "F16x8", "BF16x8"}) || matrix    ? 16
                    : line.has_modifier({"64", "S64", "F64", "F32x2", "F16x4", "BF16x4"}) ? 8
                    : line.has_modifier({"U16", "S16"})                                   ? 2
                    : line.has_modifier({"U8", "S8"})                                     ? 1
                                                                                          : 4;
  EXPECT_EQ(memory.width, width);
  EXPECT_EQ(memory.lane_count, !matrix || line.has_modifier({"4"}) ? 32 : line.has_modifier({"2"}) ? 16 : 8);
  EXPECT_EQ(memory.access, line.mnemonic.starts_with("ST")                 ? AccessType::write
                           : line.mnemonic.find("LD") != std::string::npos ? AccessType::read
                                                                           : AccessType::atomic);
  EXPECT_EQ(memory.space, line.has_modifier({"LD", "ST", "ATOM"})                ? AddressSpace::generic
                          : line.has_modifier({"LDS", "STS", "ATOMS"}) || matrix ? AddressSpace::shared
                          : line.has_modifier({"LDL", "STL"})                    ? AddressSpace::local
                          : line.has_modifier({"LDC", "ULDC", "LDCU"})           ? AddressSpace::constant
                                                                                 : AddressSpace::global);
  if (memory.access != AccessType::read) {
    const auto data = std::ranges::find(line.operands, addresses.back()) + 1;
    if (data != line.operands.end() && width <= 16) {
      EXPECT_EQ(normalize_tokens({format_register(memory.data)}), normalize_tokens({*data}));
    }
    EXPECT_EQ(memory.accumulates, line.has_modifier({"ADD", "MIN", "MAX", "INC", "DEC"}));
    return;
  }
  const bool predicated = line.operands.back().find('P') != std::string::npos;
  EXPECT_EQ(normalize_tokens({format_operand(memory.enabled)}),
            normalize_tokens({predicated ? line.operands.back() : ""}));
  if (!decoded.copy_target) {
    EXPECT_EQ(decoded.writes.count() - (decoded.predicate_results[0] != kTruePredicate),
              decoded.destination == kZeroRegister ? 0
              : matrix                             ? memory.lane_count / 8
                                                   : (width + 3) / 4);
  }
}

void check_arithmetic(const Instruction& decoded, const DisassembledLine& line) {
  if (decoded.op == Op::special || decoded.mnemonic == "HFMA2") return;  // listed as names and as floats
  Tokens expected = {format_register(decoded.destination), format_register(decoded.predicate_results[0]),
                     format_register(decoded.predicate_results[1])};
  if (decoded.op == Op::logic || decoded.op == Op::min_max)
    std::rotate(expected.begin(), expected.begin() + 1, expected.end());
  for (const Operand& operand : {decoded.a, decoded.b, decoded.c}) expected.push_back(format_operand(operand));
  if (decoded.op == Op::shift_add) expected.push_back(std::format("{:#x}", decoded.amount));
  if (decoded.op == Op::logic) expected.push_back(std::format("{:#x}", decoded.table));
  for (const Operand& operand : {decoded.p, decoded.q}) expected.push_back(format_operand(operand));
  Tokens reference = line.operands;
  if (decoded.mnemonic.ends_with("PLOP3")) reference.pop_back();  // the second result's table
  EXPECT_EQ(normalize_tokens(expected), normalize_tokens(reference));

  EXPECT_EQ(decoded.extended, line.has_modifier({"X", "EX"}));
  EXPECT_EQ(decoded.high, line.has_modifier({"HI"}));
  EXPECT_EQ(decoded.op == Op::shift ? (decoded.table & Instruction::kShiftLong) != 0 : decoded.wide,
            line.has_modifier({"WIDE", "64", "S64", "U64"}));
  if (decoded.op == Op::multiply_add || decoded.op == Op::compare || decoded.op == Op::min_max ||
      decoded.op == Op::shift) {
    EXPECT_EQ(decoded.is_signed, !line.has_modifier({"U32", "U64"}));
  }
  if (decoded.op == Op::shift_add) {
    EXPECT_EQ(decoded.is_signed, line.has_modifier({"SX32"}));
  } else if (decoded.op == Op::shift) {
    EXPECT_EQ(decoded.table % Instruction::kShiftLong,
              line.has_modifier({"R"}) * Instruction::kShiftRight + line.has_modifier({"W"}) * Instruction::kShiftWrap);
  } else if (decoded.op == Op::compare) {
    EXPECT_EQ(line.modifiers[1], split_text("F LT EQ LE GT NE GE T", " ")[decoded.table]);
    EXPECT_TRUE(line.has_modifier({split_text("AND OR XOR", " ").at(decoded.amount)}));
  }
}

void check_float_operands(const FloatOperands& operands, const Instruction& decoded, const DisassembledLine& line) {
  const std::regex thread_register(R"([-|]*R(\d+).*)");
  const bool is_double = line.mnemonic[0] == 'D';
  // A conversion's last type is that of its source, and only F2F names two of the same kind.
  const bool has_wide_source =
      is_double || (line.mnemonic == "I2F"   ? line.has_modifier({"S64", "U64"})
                    : line.mnemonic == "F2F" ? line.modifiers[1] != "F64" && line.has_modifier({"F64"})
                                             : line.has_modifier({"F64"}));
  std::multiset<int> expected, sources(operands.sources.begin(), operands.sources.end());
  sources.erase(kZeroRegister);
  for (const std::string& operand : std::span(line.operands).subspan(1)) {
    if (std::smatch match; std::regex_match(operand, match, thread_register))
      expected.insert(std::stoi(match[1]) + has_wide_source);
  }
  EXPECT_EQ(sources, expected);
  if (line.mnemonic.contains("SET")) {
    EXPECT_EQ(normalize_tokens({format_operand(operands.combined_predicate)}),
              normalize_tokens({line.operands.back()}));
  }
  EXPECT_EQ(operands.has_wide_result, decoded.destination != kZeroRegister &&
                                          (is_double || (line.mnemonic == "F2I"   ? line.has_modifier({"S64", "U64"})
                                                         : line.mnemonic == "F2F" ? line.modifiers[1] == "F64"
                                                                                  : line.has_modifier({"F64"}))));
}

void check_instruction(const Instruction& decoded, const DisassembledLine& line, int64_t address) {
  EXPECT_NE(line.mnemonic.find(decoded.mnemonic), std::string::npos);
  EXPECT_EQ(normalize_tokens({format_operand(decoded.guard)}), normalize_tokens({line.guard}));
  if (decoded.memory) {
    check_memory(decoded, line);
  } else if (decoded.op > Op::memory && decoded.op < Op::branch) {
    check_arithmetic(decoded, line);
  } else if (decoded.target) {
    EXPECT_EQ(normalize_tokens({std::format("{:#x}", address + *decoded.target)}),
              normalize_tokens({line.operands.back()}));
    if (!decoded.may_fall_through) {
      EXPECT_EQ(normalize_tokens({format_operand(decoded.p)}),
                normalize_tokens({line.operands.begin(), line.operands.end() - 1}));
    }
  }
  // A listing starts with the result, except where there is none.
  const bool reads_only = decoded.op >= Op::branch || line.has_modifier({"R2P", "BAR", "BREAK"});
  const Tokens first = normalize_tokens({line.operands.empty() || reads_only ? "" : line.operands[0]});
  if (first.empty() || first[0].find_first_not_of("URP0123456789") != std::string::npos || std::isdigit(first[0][0]))
    return;
  const std::string& result = first[0];
  const size_t digits = result.find_first_of("0123456789");
  const std::map<std::string, Register> files = {
      {"R", 0}, {"UR", kFirstUniformRegister}, {"P", kFirstPredicate}, {"UP", kFirstUniformPredicate}};
  EXPECT_TRUE(decoded.writes[files.at(result.substr(0, digits)) + std::stoi(result.substr(digits))]);
}

std::map<int, std::set<std::string>> collect_distinct_instructions(const fs::path& directory) {
  std::map<int, std::set<std::string>> by_sm;
  for (const auto& entry : fs::directory_iterator(directory)) {
    const MappedFile file(entry.path());
    const Cubin cubin = Cubin::parse_image(file.get_bytes()).value();
    for (const Function& function : cubin.list_functions()) {
      for (size_t offset = 0; offset < function.code.size(); offset += kInstructionSize) {
        by_sm[cubin.get_sm()].emplace(reinterpret_cast<const char*>(&function.code[offset]), kInstructionSize);
      }
    }
  }
  return by_sm;
}

TEST(Decoder, AgreesWithNvdisasm) {
  const char* directory = std::getenv("CUWARDEN_CUBINS");
  const testing::TemporaryDirectory temporary_directory;
  for (const auto& [sm, distinct] : collect_distinct_instructions(directory != nullptr ? directory : CUBINS)) {
    std::string code;
    for (const std::string& instruction : distinct) code += instruction;
    replace_file(temporary_directory / "code", code);
    const std::string command =
        std::format("'{}' -b SM{}{} '{}/code' > '{}/listing'", NVDISASM, sm, sm >= 90 ? "a" : "",
                    temporary_directory.get_path().string(), temporary_directory.get_path().string());
    ASSERT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)

    size_t listed_count = 0, accesses = 0, unknown = 0;
    std::ifstream listing(temporary_directory / "listing");
    for (std::string row; std::getline(listing, row);) {
      const size_t open = row.find("/*"), close = row.find("*/");
      if (open == std::string::npos) continue;
      const int64_t address = std::stoll(row.substr(open + 2), nullptr, 16);
      const DisassembledLine line(row.substr(close + 2, row.find(';') - close - 2));
      const Instruction decoded = decode_instruction(std::as_bytes(std::span(code)).subspan(address), sm);
      SCOPED_TRACE(std::format("sm_{} {}", sm, row));
      ++listed_count;
      accesses += decoded.memory.has_value();
      unknown += decoded.op == Op::unknown;
      if (line.has_modifier({"LD", "LDG", "LDS", "LDL", "LDSM", "LDGSTS", "ST", "STG", "STS", "STL", "STSM", "ATOM",
                             "ATOMG", "ATOMS", "REDG"})) {
        EXPECT_TRUE(decoded.memory);
      }
      if (decoded.op != Op::unknown) check_instruction(decoded, line, address);
      if (const auto operands = decode_float_operands(std::as_bytes(std::span(code)).subspan(address), sm, decoded))
        check_float_operands(*operands, decoded, line);
      if (::testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count() > 40) return;
    }
    print_formatted("sm_{}: {} distinct instructions, {} memory accesses, {} unknown\n", sm, listed_count, accesses,
                    unknown);
    EXPECT_EQ(listed_count, distinct.size());
    EXPECT_LT(unknown, listed_count / 50);
  }
}

TEST(Decoder, ReturnsUnknownForUnsupportedInput) {
  const std::array<uint64_t, 2> store = {0x0000000e06007986, 0x000fe2000c101924}, invalid = {0x71ff, 0};
  EXPECT_EQ(decode_instruction(get_object_bytes(store), 90).mnemonic, "STG");
  EXPECT_EQ(decode_instruction(get_object_bytes(store), 70).op, Op::unknown);
  EXPECT_EQ(decode_instruction(get_object_bytes(store), 130).op, Op::unknown);
  EXPECT_EQ(decode_instruction(get_object_bytes(store).first(15), 90).op, Op::unknown);
  EXPECT_TRUE(decode_instruction(get_object_bytes(invalid), 90).writes[17]);
}

}  // namespace
}  // namespace cuwarden::code
