#include "symbols/demangle.h"

#include <cxxabi.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <memory>

namespace cuwarden::symbols {
namespace {

constexpr size_t kNoPosition = std::string_view::npos;

bool consume_prefix(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

// Removes a decimal length and that many characters from `text`, and returns the characters. Empty on failure.
std::string_view consume_length_prefixed(std::string_view& text) {
  size_t length = 0;
  const size_t digits = std::from_chars(text.data(), text.data() + text.size(), length).ptr - text.data();
  if (length > text.size() - digits) return {};
  const std::string_view result = text.substr(digits, length);
  text.remove_prefix(digits + length);
  return result;
}

// nvcc names a kernel's private copy of a function $KERNEL$FUNCTION, and puts its file's ID before a static name.
std::string_view strip_nvcc_decoration(std::string_view symbol) {
  if (symbol.starts_with('$')) symbol.remove_prefix(symbol.rfind('$') + 1);
  if (std::string_view rest = symbol; consume_prefix(rest, "__nv_static_") && !consume_length_prefixed(rest).empty()) {
    return rest.substr(std::min<size_t>(2, rest.size()));
  }
  return symbol;
}

// __cxa_demangle rejects names of over 1024 characters, which are common in CUTLASS. This decodes only the prefix.
std::string demangle_leading_name(std::string_view symbol) {
  std::string_view rest = symbol.substr(2);
  const bool is_nested = consume_prefix(rest, "N");
  std::string name;
  do {
    consume_prefix(rest, "L");
    const std::string_view part = consume_length_prefixed(rest);
    if (part.empty()) break;
    if (!part.starts_with("_GLOBAL__N")) name.append(name.empty() ? "" : "::").append(part);
  } while (is_nested);
  return name.empty() ? std::string(symbol) : name + (rest.starts_with('I') ? "<...>" : "");
}

std::string demangle_jni_name(std::string_view rest) {
  std::string name;
  while (!rest.empty()) {
    unsigned code_unit = 0;
    if (consume_prefix(rest, "_1")) {
      name += '_';
    } else if (rest.size() >= 6 && consume_prefix(rest, "_0")) {  // a UTF-16 unit in hexadecimal
      std::from_chars(&rest[0], &rest[4], code_unit, 16);
      name += code_unit < 0x80 ? std::string(1, static_cast<char>(code_unit)) : "\\u" + std::string(rest.substr(0, 4));
      rest.remove_prefix(4);
    } else if (rest.starts_with("__") && !rest.starts_with("__0") && !rest.starts_with("__1")) {
      break;  // an overloaded method's signature follows
    } else {
      name += rest[0] == '_' ? '.' : rest[0];
      rest.remove_prefix(1);
    }
  }
  return name;
}

// Replaces the contents of all brackets, and all operator names, with '_'. The length is unchanged.
std::string mask_nested_text(std::string text) {
  int bracket_depth = 0, angle_depth = 0;
  for (size_t index = 0; index < text.size(); ++index) {
    const bool is_nested = bracket_depth + angle_depth > 0;
    if (text.compare(index, 8, "operator") == 0 && (index == 0 || text[index - 1] == ':' || text[index - 1] == ' ')) {
      size_t end =
          text.compare(index + 8, 2, "()") == 0 ? index + 10 : text.find_first_not_of("<>=!+-*/%&|^~[],", index + 8);
      if (end == index + 8 && text[end] == ' ') end = text.find('(', end);
      end = std::min(end, text.size());
      if (text.compare(end, 2, " <") == 0) ++end;
      text.replace(index, end - index, end - index, '_');
      index = end - 1;
      continue;
    }
    const char c = text[index];
    bracket_depth += (c == '(' || c == '{' || c == '[') - (c == ')' || c == '}' || c == ']');
    if (bracket_depth == 0) angle_depth += (c == '<') - (c == '>');
    if (is_nested || text.compare(index, 8, " const::") == 0) text[index] = '_';
  }
  return text;
}

}  // namespace

std::string demangle_symbol(std::string_view symbol) {
  symbol = strip_nvcc_decoration(symbol);
  if (!symbol.starts_with("_Z")) return std::string(symbol);
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(std::string(symbol).c_str(), nullptr, nullptr, nullptr), std::free);
  return demangled ? demangled.get() : demangle_leading_name(symbol);
}

std::string get_function_name(std::string_view symbol) {
  if (consume_prefix(symbol, "Java_")) return demangle_jni_name(symbol.substr(0, symbol.find('.')));
  std::string name = demangle_symbol(symbol);
  if (!strip_nvcc_decoration(symbol).starts_with("_Z")) return name;
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  for (size_t index = 0; (index = name.find(kAnonymous, index)) != kNoPosition;) name.erase(index, kAnonymous.size());

  const std::string masked_name = mask_nested_text(name);
  const size_t end = masked_name.rfind('(');
  const size_t start = masked_name.rfind(' ', end) + 1;  // after the return type
  name = name.substr(start, end - start);
  // nvcc's namespace for internal linkage.
  if (name.starts_with("_INTERNAL_") && name.contains("::")) name.erase(0, name.find("::") + 2);
  return name;
}

std::string get_unqualified_name(std::string_view symbol) {
  std::string name = get_function_name(symbol);
  if (!strip_nvcc_decoration(symbol).starts_with("_Z")) return name;
  const std::string masked_name = mask_nested_text(name);
  const size_t start = masked_name.rfind(':') + 1;
  return name.substr(start, masked_name.find_first_of("<[", start) - start);
}

}  // namespace cuwarden::symbols
