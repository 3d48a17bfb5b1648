#include "code/ptx/parser.h"

#include <algorithm>

namespace cuwarden::code::ptx {
namespace {

constexpr size_t npos = std::string_view::npos;

bool is_letter(char c) { return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || c == '$' || c == '%'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string_view join_tokens(Token first, Token last) { return {first.begin(), last.end()}; }

class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) {}

  // Returns an empty token at the end of the text.
  Token read_token() {
    skip_whitespace();
    if (rest_.empty()) return rest_;
    if (rest_[0] == '"') return take_prefix(get_string_size());
    if (!is_letter(rest_[0]) && !is_digit(rest_[0]) && rest_[0] != '.') return take_prefix(1);
    const bool is_directive = rest_[0] == '.';  // .reg.b32 is two directives
    size_t size = 1;
    while (size < rest_.size()) {
      if (rest_.substr(size).starts_with("::")) {
        size += 2;
      } else if (is_letter(rest_[size]) || is_digit(rest_[size]) || (rest_[size] == '.' && !is_directive)) {
        ++size;
      } else {
        break;
      }
    }
    return take_prefix(size);
  }

  Token peek_token() const { return Lexer(*this).read_token(); }
  std::string_view read_rest_of_line() { return take_prefix(rest_.find('\n')); }

 private:
  Token take_prefix(size_t size) {
    const Token taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  size_t get_string_size() const {
    size_t size = 1;
    while (size < rest_.size() && rest_[size] != '"') size += rest_[size] == '\\' ? 2 : 1;
    return size + 1;
  }

  void skip_whitespace() {
    while (!rest_.empty()) {
      if (static_cast<unsigned char>(rest_[0]) <= ' ') {
        take_prefix(1);
      } else if (rest_.starts_with("//")) {
        read_rest_of_line();
      } else if (rest_.starts_with("/*")) {
        take_prefix(rest_.find("*/", 2));
        take_prefix(2);
      } else {
        return;
      }
    }
  }

  std::string_view rest_;
};

Declaration::Kind get_declaration_kind(Token directive) {
  using enum Declaration::Kind;
  if (directive == ".entry") return kernel;
  if (directive == ".func") return function;
  if (directive == ".global") return global;
  if (directive == ".const") return constant;
  if (directive == ".shared" || directive == ".local") return shared_or_local;
  return directive == ".pragma" ? preamble : other;
}

// Returns the brace that closes the one just read, or an empty token.
Token find_closing_brace(Lexer& lexer) {
  for (size_t depth = 1;;) {
    const Token token = lexer.read_token();
    if (token == "{") ++depth;
    if (token.empty() || (token == "}" && --depth == 0)) return token;
  }
}

// The result's `text` is empty if the declaration is unterminated.
Declaration read_declaration(Lexer& lexer, Token first) {
  using enum Declaration::Kind;
  Declaration declaration;
  bool is_simple = true;  // declares one name, which is not a texture, surface or sampler
  int parenthesis_depth = 0;
  for (Token token = first; !token.empty(); token = lexer.read_token()) {
    parenthesis_depth += (token == "(") - (token == ")");
    if (parenthesis_depth > 0) continue;
    const bool has_code = declaration.kind == kernel || declaration.kind == function;
    if (has_code && token == ".pragma") {
      while (!token.empty() && token != ";") token = lexer.read_token();
      continue;
    }
    if (declaration.head.empty() && (token == "{" || token == "=" || token == ";"))
      declaration.head = {first.begin(), token.begin()};
    if (token == ".texref" || token == ".surfref" || token == ".samplerref" || (token == "," && !has_code))
      is_simple = false;
    if (declaration.kind == other) declaration.kind = get_declaration_kind(token);
    if (declaration.name.empty() && is_name(token)) declaration.name = token;

    const Token last = token == "{" ? find_closing_brace(lexer) : token;
    if (last.empty()) break;
    if (token == "{" && has_code) declaration.body = join_tokens(token, last);
    if (token == ";" || (token == "{" && (has_code || first == ".section"))) {
      declaration.text = join_tokens(first, last);
      break;
    }
  }
  if (!is_simple && declaration.kind != preamble) declaration.kind = other;
  return declaration;
}

}  // namespace

bool is_name(Token token) { return !token.empty() && is_letter(token[0]); }

bool has_qualifier(Token token, std::string_view qualifier) {
  for (size_t offset = token.find(qualifier); offset != npos; offset = token.find(qualifier, offset + 1)) {
    const size_t end = offset + qualifier.size();
    if (offset > 0 && token[offset - 1] == '.' && (end == token.size() || token[end] == '.' || token[end] == ':'))
      return true;
  }
  return false;
}

std::vector<Token> split_tokens(std::string_view text) {
  std::vector<Token> token_list;
  Lexer lexer(text);
  for (Token token = lexer.read_token(); !token.empty(); token = lexer.read_token()) token_list.push_back(token);
  return token_list;
}

std::vector<Declaration> parse_declarations(std::string_view module) {
  std::vector<Declaration> declarations;
  Lexer lexer(module);
  for (Token first = lexer.read_token(); !first.empty(); first = lexer.read_token()) {
    if (first == ".version" || first == ".target" || first == ".address_size" || first == ".file") {
      declarations.push_back(
          {.kind = Declaration::Kind::preamble, .text = join_tokens(first, lexer.read_rest_of_line())});
      continue;
    }
    const bool is_debug_strings = first == ".section" && lexer.peek_token() == ".debug_str";
    declarations.push_back(read_declaration(lexer, first));
    if (declarations.back().text.empty()) return {};
    if (is_debug_strings) declarations.back().kind = Declaration::Kind::preamble;
  }
  return declarations;
}

Token Statement::get_callee() const {
  // call (result), callee, (arguments)
  const bool has_result = !operands.empty() && operands[0] == "(";
  const auto name =
      std::find_if(has_result ? std::ranges::find(operands, ")") : operands.begin(), operands.end(), is_name);
  return name == operands.end() ? Token{} : *name;
}

std::vector<Statement> parse_statements(std::string_view body) {
  std::vector<Statement> statement_list;
  Lexer lexer(body);
  for (Token token = lexer.read_token(); !token.empty(); token = lexer.read_token()) {
    if (token == "{" || token == "}" || token == ";") continue;
    if (token == ".loc") {
      lexer.read_rest_of_line();
      continue;
    }
    Statement& statement = statement_list.emplace_back();
    if (lexer.peek_token() == ":") {
      statement.label = token;
      lexer.read_token();
      continue;
    }
    if (token == "@") {
      if (lexer.peek_token() == "!") lexer.read_token();
      statement.guard = lexer.read_token();
      token = lexer.read_token();
    }
    statement.opcode = token;
    while (!(token = lexer.read_token()).empty() && token != ";") statement.operands.push_back(token);
  }
  return statement_list;
}

}  // namespace cuwarden::code::ptx
