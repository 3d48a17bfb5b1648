#include "code/transform/grid_slicing.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "code/analysis/spin_wait.h"

namespace cuwarden::code::ptx {
namespace {

using enum Declaration::Kind;

// In the order of SliceParameter.
constexpr std::array<Token, 6> kGridRegisters = {"%ctaid.x",  "%ctaid.y",  "%ctaid.z",
                                                 "%nctaid.x", "%nctaid.y", "%nctaid.z"};
constexpr std::array<Token, 4> kSystemCalls = {"vprintf", "malloc", "free", "__assertfail"};

std::string to_text(size_t number) { return std::to_string(number); }
std::string to_text(std::string_view text) { return std::string(text); }
std::string concatenate_parts(const auto&... parts) { return (std::string() + ... + to_text(parts)); }

std::string format_grid_register(size_t index) { return concatenate_parts("%cuwarden$grid", index); }
std::string format_address_register(size_t slot) { return concatenate_parts("%cuwarden$global", slot); }

std::string format_grid_register_list(std::string_view prefix) {
  std::string list;
  for (size_t index = 0; index < kGridRegisters.size(); ++index) {
    list += concatenate_parts(index ? ", " : "", prefix, format_grid_register(index));
  }
  return list;
}

std::optional<SliceError> find_unsupported_feature(Token token) {
  if (token.starts_with("%envreg")) return SliceError::cooperative;  // holds the address of the grid barrier
  for (const Token prefix : {"%cluster", "%ncluster", "%is_explicit_cluster", "clusterlaunchcontrol.",
                             ".explicitcluster", ".reqnctapercluster", ".blocksareclusters"}) {
    if (token.starts_with(prefix)) return SliceError::clusters;
  }
  const bool reads_grid = token.starts_with("%ctaid") || token.starts_with("%nctaid");
  if (token == "%gridid" || (reads_grid && !std::ranges::contains(kGridRegisters, token)))
    return SliceError::unsupported;
  return std::nullopt;
}

// Replacements in a text, at positions given by views into it.
class TextEdits {
 public:
  void replace_range(std::string_view range, std::string text) {
    edits_.emplace(range.data(), Edit{range.size(), std::move(text)});
  }
  void insert_after(Token token, std::string text) { replace_range(token.substr(token.size()), std::move(text)); }

  // Appends `new_items` to the parenthesized list that follows `name` in `token_list`, or creates the list.
  void extend_parameter_list(std::span<const Token> token_list, Token name, const std::string& new_items,
                             std::string_view before_new_list) {
    const auto after = std::ranges::find(token_list, name.data(), &Token::data);
    const auto open = std::find(after, token_list.end(), "(");
    const auto close = std::find(open, token_list.end(), ")");
    if (close == token_list.end()) return insert_after(name, concatenate_parts(before_new_list, "(", new_items, ")"));
    replace_range(*close, concatenate_parts(close == open + 1 ? "" : ", ", new_items, ")"));
  }

  std::string apply_edits(std::string_view text) const {
    std::string result;
    const char* copied_end = text.data();
    for (const auto& [position, edit] : edits_) {
      if (position < copied_end) continue;
      result.append(copied_end, position).append(edit.text);
      copied_end = position + edit.size;
    }
    return result.append(copied_end, text.data() + text.size());
  }

 private:
  struct Edit {
    size_t size;
    std::string text;
  };
  std::multimap<const char*, Edit> edits_;
};

class KernelSlicer {
 public:
  explicit KernelSlicer(std::span<const Declaration> module) : module_(module) {
    for (const Declaration& declaration : module) {
      if (declaration.kind == preamble || declaration.name.empty()) continue;
      const Declaration*& indexed = declarations_by_name_[declaration.name];
      if (!indexed || indexed->body.empty()) indexed = &declaration;
    }
  }

  std::expected<SlicedKernel, SliceError> build_sliced_kernel(std::string_view name) {
    const Declaration* entry = find_declaration(name);
    if (!entry || entry->kind != kernel || entry->body.empty()) return std::unexpected(SliceError::kernel_not_found);
    mark_used(*entry);
    while (!pending_.empty()) {
      const Declaration& declaration = *pending_.back();
      pending_.pop_back();
      if (const auto error = scan_function(declaration)) return std::unexpected(*error);
    }
    if (has_spin_wait_) return std::unexpected(SliceError::spin_wait);

    if (!global_slots_.empty())
      table_declaration_ =
          concatenate_parts(".visible .const .align 8 .u64 ", kAddressTable, "[", global_slots_.size(), "];\n");
    result_.keeps_block_indices = used_.contains("__assertfail");
    result_.parameter_count = std::ranges::count(split_tokens(entry->head), ".param");
    for (const Declaration& declaration : module_) emit_declaration(declaration);
    return std::move(result_);
  }

 private:
  const Declaration* find_declaration(Token name) const {
    const auto found = declarations_by_name_.find(name);
    return found == declarations_by_name_.end() ? nullptr : found->second;
  }

  void mark_used(const Declaration& declaration) {
    if (!used_.insert(declaration.name).second) return;
    if (!declaration.body.empty()) pending_.push_back(&declaration);
    if (declaration.kind == constant) result_.constants.emplace_back(declaration.name);
    if (declaration.kind == global) {
      global_slots_.emplace(declaration.name, global_slots_.size());
      result_.globals.emplace_back(declaration.name);
    }
  }

  std::optional<SliceError> scan_function(const Declaration& declaration) {
    for (const Token token : split_tokens(declaration.text)) {
      if (const auto error = find_unsupported_feature(token)) return error;
      if (declaration.kind == function && std::ranges::contains(kGridRegisters, token)) functions_read_grid_ = true;
    }
    const auto code = parse_statements(declaration.body);
    has_spin_wait_ |= may_spin_wait(code, declaration.kind == function);
    for (const Statement& statement : code) {
      // The copy would duplicate the variable.
      if (statement.opcode == ".global" || statement.opcode == ".const") return SliceError::unsupported;
      const Token callee = statement.has_mnemonic("call") ? statement.get_callee() : Token{};
      if (!callee.empty() && !find_declaration(callee)) return SliceError::function_pointers;
      for (const Token token : statement.operands) {
        const Declaration* referenced = find_declaration(token);
        if (!referenced) continue;
        const bool is_code = referenced->kind == kernel || referenced->kind == function;
        if (is_code && (token != callee || referenced->kind == kernel)) return SliceError::function_pointers;
        if (referenced->kind == other ||
            (is_code && referenced->body.empty() && !std::ranges::contains(kSystemCalls, token))) {
          return SliceError::unsupported;
        }
        mark_used(*referenced);
      }
    }
    return std::nullopt;
  }

  void emit_declaration(const Declaration& declaration) {
    std::string& out = result_.module;
    if (declaration.kind == preamble) {
      out += remove_debug_target(declaration.text) + '\n';
    } else if (used_.contains(declaration.name)) {
      out += std::exchange(table_declaration_, {});
      if (declaration.kind == constant) out += concatenate_parts(declaration.head, ";\n");
      if (declaration.kind == shared_or_local) out += concatenate_parts(declaration.text, "\n");
      if (declaration.kind == kernel || declaration.kind == function) out += rewrite_function(declaration) + '\n';
    }
  }

  // The debug sections describe the entire module, so the copy omits them.
  std::string remove_debug_target(std::string_view line) {
    TextEdits edits;
    const auto token_list = line.starts_with(".target") ? split_tokens(line) : std::vector<Token>{};
    for (size_t index = 1; index < token_list.size(); ++index) {
      if (token_list[index] != "debug") continue;
      result_.is_debug_build = true;
      edits.replace_range(token_list[index - 1], "");
      edits.replace_range(token_list[index], "");
    }
    return edits.apply_edits(line);
  }

  bool needs_grid_parameters(Token name) const { return functions_read_grid_ && !find_declaration(name)->body.empty(); }

  std::string rewrite_function(const Declaration& declaration) const {
    TextEdits edits;
    std::string prologue = "\n";
    if (declaration.kind == kernel) {
      edits.extend_parameter_list(split_tokens(declaration.head), declaration.name,
                                  concatenate_parts(".param .align 4 .b8 cuwarden$slice[", sizeof(SliceParameter), "]"),
                                  "");
      prologue += concatenate_parts(".reg .pred %cuwarden$before;\n.reg .b32 %cuwarden$block, ",
                                    format_grid_register_list(""), ";\n");
      for (size_t index = 0; index < kGridRegisters.size(); ++index) {
        prologue +=
            concatenate_parts("ld.param.u32 ", format_grid_register(index), ", [cuwarden$slice+", index * 4, "];\n");
        if (index >= 3) continue;
        prologue += concatenate_parts("mov.u32 %cuwarden$block, ", kGridRegisters[index], ";\n");
        if (result_.keeps_block_indices) {
          prologue +=
              concatenate_parts("setp.lt.u32 %cuwarden$before, %cuwarden$block, ", format_grid_register(index), ";\n");
          prologue += concatenate_parts("@%cuwarden$before exit;\nmov.u32 ", format_grid_register(index),
                                        ", %cuwarden$block;\n");
        } else {
          prologue += concatenate_parts("add.u32 ", format_grid_register(index), ", ", format_grid_register(index),
                                        ", %cuwarden$block;\n");
        }
      }
    } else if (needs_grid_parameters(declaration.name)) {
      edits.extend_parameter_list(split_tokens(declaration.head), declaration.name,
                                  format_grid_register_list(".reg .b32 "), "");
    }

    std::set<size_t> addresses;
    for (const Statement& statement : parse_statements(declaration.body)) {
      for (const Token token : statement.operands) {
        const size_t index = std::ranges::find(kGridRegisters, token) - kGridRegisters.begin();
        if (index < kGridRegisters.size()) edits.replace_range(token, format_grid_register(index));
        if (const auto slot = global_slots_.find(token); slot != global_slots_.end()) {
          edits.replace_range(token, format_address_register(slot->second));
          addresses.insert(slot->second);
        }
      }
      const Token callee = statement.has_mnemonic("call") ? statement.get_callee() : Token{};
      if (!callee.empty() && needs_grid_parameters(callee))
        edits.extend_parameter_list(statement.operands, callee, format_grid_register_list(""), ", ");
    }
    for (const size_t slot : addresses) {
      prologue += concatenate_parts(".reg .b64 ", format_address_register(slot), ";\n");
      prologue += concatenate_parts("ld.const.u64 ", format_address_register(slot), ", [", kAddressTable, "+", slot * 8,
                                    "];\n");
    }
    if (!declaration.body.empty()) edits.replace_range(declaration.body.substr(0, 1), '{' + prologue);
    return edits.apply_edits(declaration.text);
  }

  std::span<const Declaration> module_;
  std::unordered_map<Token, const Declaration*> declarations_by_name_;  // the definition, if there is one
  std::set<Token> used_;
  std::vector<const Declaration*> pending_;
  std::unordered_map<Token, size_t> global_slots_;  // indices in the address table
  std::string table_declaration_;                   // cleared once it is emitted
  bool functions_read_grid_ = false;
  bool has_spin_wait_ = false;
  SlicedKernel result_;
};

}  // namespace

std::expected<SlicedKernel, SliceError> slice_kernel(std::span<const Declaration> module, std::string_view kernel) {
  return KernelSlicer(module).build_sliced_kernel(kernel);
}

}  // namespace cuwarden::code::ptx
