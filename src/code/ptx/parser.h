// A PTX parser that is sufficient for searching and editing. Every view points into the input text, so it also
// identifies a position. Accepts arbitrary text.
#pragma once

#include <string_view>
#include <vector>

namespace cuwarden::code::ptx {

// An identifier such as ld.global.u32, %tid.x or .reg, a string, or one punctuation character.
using Token = std::string_view;

bool is_name(Token token);  // of a register, variable, label or function

// Returns true if `token`, such as ld.volatile.shared::cta.u32, has a qualifier such as "volatile" or "shared".
bool has_qualifier(Token token, std::string_view qualifier);

// A top-level declaration.
struct Declaration {
  enum class Kind { preamble, kernel, function, global, constant, shared_or_local, other };

  Kind kind = Kind::other;
  Token name;
  std::string_view text;
  std::string_view head;  // the text up to the body, the initializer or the semicolon
  std::string_view body;  // of a function, with its braces; empty in a declaration
};

// Empty if brackets are unbalanced. The preamble is .version, .target, .address_size, .pragma and what .loc refers to.
std::vector<Declaration> parse_declarations(std::string_view module);

std::vector<Token> split_tokens(std::string_view text);

struct Statement {
  Token label;                  // if set, the other members are empty
  Token guard;                  // the predicate register
  Token opcode;                 // or the directive
  std::vector<Token> operands;  // punctuation too, up to the semicolon

  bool has_mnemonic(std::string_view name) const { return opcode.substr(0, opcode.find('.')) == name; }
  Token get_callee() const;  // of a call
};

std::vector<Statement> parse_statements(std::string_view body);

}  // namespace cuwarden::code::ptx
