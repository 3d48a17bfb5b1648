#include "code/analysis/spin_wait.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace cuwarden::code::ptx {
namespace {

// Represents all memory in which a thread or a block can store a value.
constexpr Token kScratchMemory = "[scratch]";

// Every cycle through a statement has a backward branch that spans it.
std::vector<bool> find_statements_in_loops(std::span<const Statement> code, bool is_called_in_loop) {
  std::unordered_map<Token, size_t> labels;
  std::vector<int> depth_changes(code.size() + 1);
  for (size_t index = 0; index < code.size(); ++index) {
    const Statement& statement = code[index];
    if (!statement.label.empty()) labels.try_emplace(statement.label, index);
    is_called_in_loop |= statement.has_mnemonic("brx");
    if (!statement.has_mnemonic("bra") || statement.operands.empty()) continue;
    if (const auto target = labels.find(statement.operands[0]); target != labels.end()) {
      ++depth_changes[target->second];
      --depth_changes[index + 1];
    }
  }
  std::vector<bool> is_in_loop(code.size());
  for (size_t index = 0, depth = 0; index < code.size(); ++index)
    is_in_loop[index] = (depth += depth_changes[index]) > 0 || is_called_in_loop;
  return is_in_loop;
}

// The names in each operand.
std::vector<std::vector<Token>> list_operand_names(const Statement& statement) {
  std::vector<std::vector<Token>> operands(1);
  int depth = 0;
  for (const Token token : statement.operands) {
    depth += (token == "{" || token == "[" || token == "(") - (token == "}" || token == "]" || token == ")");
    if (token == "," && depth == 0) operands.emplace_back();
    if (is_name(token)) operands.back().push_back(token.substr(0, token.find('.')));
  }
  return operands;
}

bool is_coherent_global_read(const Statement& statement) {
  const auto contains_qualifier = [&](std::string_view qualifier) {
    return has_qualifier(statement.opcode, qualifier);
  };
  if (contains_qualifier("shared") || contains_qualifier("local")) return false;
  return statement.has_mnemonic("atom") || statement.has_mnemonic("multimem") ||
         (statement.has_mnemonic("ld") &&
          (contains_qualifier("volatile") || contains_qualifier("acquire") || contains_qualifier("relaxed") ||
           contains_qualifier("cv") || contains_qualifier("cg")));
}

// Flow-insensitive data dependences between names. Each statement is a node that connects its inputs to its outputs.
class DependenceGraph {
 public:
  void add_statement(const Statement& statement) {
    auto operands = list_operand_names(statement);
    const bool is_scratch = !has_qualifier(statement.opcode, "global") && !has_qualifier(statement.opcode, "const");
    const bool is_store = statement.has_mnemonic("st") || statement.has_mnemonic("red");
    if (is_store) operands[0].assign(is_scratch, kScratchMemory);
    if (is_store && has_qualifier(statement.opcode, "param")) operands[0] = {kDecision};  // escapes
    if (statement.has_mnemonic("ld") && is_scratch && !has_qualifier(statement.opcode, "param"))
      operands.push_back({kScratchMemory});
    if (statement.has_mnemonic("bra") || statement.has_mnemonic("brx") || statement.has_mnemonic("ret") ||
        statement.has_mnemonic("exit") || statement.has_mnemonic("call")) {
      operands.insert(operands.begin(), {kDecision});
    }
    operands.push_back({statement.guard});

    const size_t node = outputs_.size();
    outputs_.push_back(operands[0]);
    for (const auto& operand : std::span(operands).subspan(1)) {
      for (const Token name : operand) readers_[name].push_back(node);
    }
  }

  std::unordered_set<Token> find_dependent_names(std::vector<Token> pending) const {
    std::unordered_set<Token> reached;
    std::vector<bool> visited(outputs_.size());
    while (!pending.empty()) {
      const Token name = pending.back();
      pending.pop_back();
      const auto readers = readers_.find(name);
      if (!reached.insert(name).second || readers == readers_.end()) continue;
      for (const size_t node : readers->second) {
        if (!visited[node]) pending.insert(pending.end(), outputs_[node].begin(), outputs_[node].end());
        visited[node] = true;
      }
    }
    return reached;
  }

  static constexpr Token kDecision = "[decision]";

 private:
  std::vector<std::vector<Token>> outputs_;
  std::unordered_map<Token, std::vector<size_t>> readers_;
};

// Recognizes a compare-and-swap loop that retries with the value just read as the expected value.
bool is_cas_retry(const Statement& statement, const std::unordered_multimap<Token, Token>& copies) {
  const auto operands = list_operand_names(statement);
  if (!has_qualifier(statement.opcode, "cas") || operands.size() < 3 || operands[0].empty() || operands[2].empty())
    return false;
  constexpr size_t kMaxCopies = 16;
  std::vector<Token> aliases{operands[0][0]};
  for (size_t index = 0; index < aliases.size(); ++index) {
    auto [copy, end] = copies.equal_range(aliases[index]);
    for (; copy != end && aliases.size() < kMaxCopies; ++copy) aliases.push_back(copy->second);
  }
  return std::ranges::find(aliases, operands[2][0]) != aliases.end();
}

}  // namespace

bool may_spin_wait(std::span<const Statement> code, bool is_called_in_loop) {
  const std::vector<bool> is_in_loop = find_statements_in_loops(code, is_called_in_loop);
  DependenceGraph dependence;
  std::unordered_multimap<Token, Token> copies;
  for (size_t index = 0; index < code.size(); ++index) {
    if (!is_in_loop[index] || !is_name(code[index].opcode)) continue;
    dependence.add_statement(code[index]);
    if (code[index].has_mnemonic("mov") && code[index].operands.size() == 3)
      copies.emplace(code[index].operands[2], code[index].operands[0]);
  }

  std::vector<Token> polled;
  for (size_t index = 0; index < code.size(); ++index) {
    if (!is_in_loop[index] || !is_coherent_global_read(code[index]) || is_cas_retry(code[index], copies)) continue;
    std::ranges::copy(list_operand_names(code[index])[0], std::back_inserter(polled));
  }
  return dependence.find_dependent_names(polled).contains(DependenceGraph::kDecision);
}

}  // namespace cuwarden::code::ptx
