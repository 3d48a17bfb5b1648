#include "base/json.h"

#include <algorithm>
#include <charconv>
#include <format>
#include <nlohmann/json.hpp>

namespace cuwarden {
namespace {

constexpr size_t kMaxDepth = 64;  // Json's destructor is recursive
constexpr size_t kMaxQuotedSize = 60;

template <class Scalar>
std::string format_scalar(const Scalar& value) {
  return nlohmann::json(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void append_quoted(std::string& text, const std::string& value) {
  const auto needs_escape = [](unsigned char byte) { return byte < ' ' || byte > '~' || byte == '"' || byte == '\\'; };
  if (std::ranges::any_of(value, needs_escape)) {
    text += format_scalar(value);
  } else {
    text.append(1, '"').append(value).append(1, '"');
  }
}

}  // namespace

// Builds a Json from the library's SAX events.
class Json::Parser {
 public:
  Json root;
  std::string error;

  bool null() { return store_value({}); }
  bool boolean(bool value) { return store_value(value); }
  bool number_integer(int64_t value) { return store_value(value); }
  bool number_unsigned(uint64_t value) { return store_value(value); }
  bool number_float(double value, const std::string& /*text*/) { return store_value(value); }
  bool string(const std::string& value) { return store_value(value); }
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open_container(make_object()); }
  bool start_array(size_t /*size*/) { return open_container(make_array()); }
  bool end_object() { return close_container(); }
  bool end_array() { return close_container(); }
  bool key(const std::string& name) {
    std::get<Object>(containers_.back()->value_).emplace_back(name, Json());
    return true;
  }
  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& /*cause*/) {
    error = std::format("the JSON is truncated or invalid at byte {}", position);
    return false;
  }

 private:
  Json& allocate_value() {
    if (containers_.empty()) return root;
    if (auto* object = std::get_if<Object>(&containers_.back()->value_)) return object->back().second;
    return std::get<Array>(containers_.back()->value_).emplace_back();
  }
  bool store_value(Json value) {
    allocate_value() = std::move(value);
    return true;
  }
  bool open_container(Json container) {
    containers_.push_back(&(allocate_value() = std::move(container)));
    if (containers_.size() > kMaxDepth) error = std::format("the JSON is nested more than {} levels deep", kMaxDepth);
    return error.empty();
  }
  bool close_container() {
    containers_.pop_back();
    return true;
  }

  std::vector<Json*> containers_;  // the open containers, outermost first
};

Json::Json() = default;
Json::Json(bool value) : value_(value) {}
Json::Json(int64_t value) : value_(value) {}
Json::Json(uint64_t value) : value_(value) {}
Json::Json(double value) : value_(value) {}
Json::Json(std::string value) : value_(std::move(value)) {}
Json::Json(Json&& other) noexcept = default;
Json& Json::operator=(Json&& other) noexcept = default;
Json::~Json() = default;

Json Json::make_array() {
  Json json;
  json.value_.emplace<Array>();
  return json;
}

Json Json::make_object() {
  Json json;
  json.value_.emplace<Object>();
  return json;
}

Json Json::parse_text(std::string_view text) {
  Parser parser;
  if (!nlohmann::json::sax_parse(text, &parser)) throw FormatError(parser.error);
  return std::move(parser.root);
}

Json Json::try_parse_text(std::string_view text) {
  Parser parser;
  return nlohmann::json::sax_parse(text, &parser) ? std::move(parser.root) : Json();
}

std::string Json::to_string(int indent) const {
  std::string text;
  append_text(text, indent, 0);
  return text;
}

void Json::append_text(std::string& text, int indent, int depth) const {
  const auto start_line = [&](int level) {
    if (indent > 0) text.append(1, '\n').append(static_cast<size_t>(indent) * level, ' ');
  };
  const auto append_container = [&](char opening, const auto& elements, char closing, auto append_element_text) {
    text += opening;
    for (const auto& element : elements) {
      if (&element != elements.data()) text += ',';
      start_line(depth + 1);
      append_element_text(element);
    }
    if (!elements.empty()) start_line(depth);
    text += closing;
  };
  if (const auto* array = std::get_if<Array>(&value_)) {
    append_container('[', *array, ']', [&](const Json& element) { element.append_text(text, indent, depth + 1); });
  } else if (const auto* object = std::get_if<Object>(&value_)) {
    append_container('{', *object, '}', [&](const Object::value_type& member) {
      append_quoted(text, member.first);
      text += indent > 0 ? ": " : ":";
      member.second.append_text(text, indent, depth + 1);
    });
  } else if (const auto* string = std::get_if<std::string>(&value_)) {
    append_quoted(text, *string);
  } else if (const auto* unsigned_number = std::get_if<uint64_t>(&value_)) {
    text += std::to_string(*unsigned_number);
  } else if (const auto* signed_number = std::get_if<int64_t>(&value_)) {
    text += std::to_string(*signed_number);
  } else if (const auto* real_number = std::get_if<double>(&value_)) {
    text += format_scalar(*real_number);
  } else if (const auto* boolean = std::get_if<bool>(&value_)) {
    text += *boolean ? "true" : "false";
  } else {
    text += "null";
  }
}

Json& Json::append_element(Json element) {
  if (std::holds_alternative<std::monostate>(value_)) value_.emplace<Array>();
  std::get<Array>(value_).push_back(std::move(element));
  return *this;
}

Json& Json::add_member(std::string_view key, Json value, Omit omit) {
  if (std::holds_alternative<std::monostate>(value_)) value_.emplace<Object>();
  if (!value.should_omit(omit)) std::get<Object>(value_).emplace_back(key, std::move(value));
  return *this;
}

Json& Json::add_member(uint64_t key, Json value) { return add_member(std::to_string(key), std::move(value)); }

Json& Json::merge_members(Json object) {
  if (auto* members = std::get_if<Object>(&object.value_)) {
    for (auto& [key, value] : *members) add_member(key, std::move(value), Omit::never);
  }
  return *this;
}

void Json::erase_member(std::string_view key) {
  std::erase_if(std::get<Object>(value_), [&](const Object::value_type& member) { return member.first == key; });
}

Json& Json::sort_keys() {
  if (auto* array = std::get_if<Array>(&value_)) {
    for (Json& element : *array) element.sort_keys();
  } else if (auto* object = std::get_if<Object>(&value_)) {
    std::ranges::sort(*object, {}, &Object::value_type::first);
    for (auto& [key, value] : *object) value.sort_keys();
  }
  return *this;
}

bool Json::should_omit(Omit omit) const {
  if (omit == Omit::never) return false;
  return std::visit(
      [omit]<class T>(const T& value) {
        if constexpr (std::same_as<T, std::monostate>) {
          return true;
        } else if constexpr (std::is_arithmetic_v<T>) {
          return omit == Omit::if_zero && value == T();
        } else {
          constexpr Omit kRuleForType = std::same_as<T, std::string> ? Omit::if_empty_string : Omit::if_empty_container;
          return value.empty() && (omit == kRuleForType || omit == Omit::if_empty || omit == Omit::if_zero);
        }
      },
      value_);
}

bool Json::is_array() const { return std::holds_alternative<Array>(value_); }
bool Json::is_object() const { return std::holds_alternative<Object>(value_); }
bool Json::is_string() const { return std::holds_alternative<std::string>(value_); }

const Json* Json::find_member(std::string_view key) const {
  if (!is_object()) return nullptr;
  const auto member = std::ranges::find(get_object(), key, &Object::value_type::first);
  return member == get_object().end() ? nullptr : &member->second;
}

void Json::throw_format_error(std::string_view problem) const {
  const std::string text = to_string();
  throw FormatError(std::format("{}, found {}{}", problem, text.substr(0, kMaxQuotedSize),
                                text.size() > kMaxQuotedSize ? "..." : ""));
}

template <class T>
const T& Json::get_value_or_throw(std::string_view type_name) const {
  if (!std::holds_alternative<T>(value_)) throw_format_error(std::string("wrong type: expected ").append(type_name));
  return std::get<T>(value_);
}

bool Json::get_bool() const { return get_value_or_throw<bool>("true or false"); }
const std::string& Json::get_string() const { return get_value_or_throw<std::string>("a string"); }
const Json::Array& Json::get_array() const { return get_value_or_throw<Array>("an array"); }
const Json::Object& Json::get_object() const { return get_value_or_throw<Object>("an object"); }

int64_t Json::get_signed(int64_t min, int64_t max) const {
  if (const auto* value = std::get_if<uint64_t>(&value_)) {
    if (std::cmp_less_equal(*value, max)) return static_cast<int64_t>(*value);
  } else if (const int64_t number = get_value_or_throw<int64_t>("an integer"); number >= min && number <= max) {
    return number;
  }
  throw_format_error(std::format("out of range: expected {} to {}", min, max));
}

uint64_t Json::get_unsigned(uint64_t max) const {
  if (const auto* value = std::get_if<int64_t>(&value_)) {
    if (*value >= 0 && std::cmp_less_equal(*value, max)) return *value;
  } else if (const uint64_t number = get_value_or_throw<uint64_t>("an integer"); number <= max) {
    return number;
  }
  throw_format_error(std::format("out of range: expected 0 to {}", max));
}

double Json::get_double() const {
  if (const auto* value = std::get_if<int64_t>(&value_)) return static_cast<double>(*value);
  if (const auto* value = std::get_if<uint64_t>(&value_)) return static_cast<double>(*value);
  return get_value_or_throw<double>("a number");
}

uint64_t parse_unsigned(std::string_view digits, int base, uint64_t max) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number, base);
  if (error != std::errc() || end != digits.end() || number > max) {
    Json(digits).throw_format_error(std::format("expected a base-{} number up to {}", base, max));
  }
  return number;
}

const JsonCodec<uint64_t> kHexCodec{[](const uint64_t& value) { return Json(std::format("{:#x}", value)); },
                                    [](const Json& json, uint64_t& value) {
                                      const std::string_view text = json.get_string();
                                      if (!text.starts_with("0x")) json.throw_format_error("expected the prefix 0x");
                                      value = parse_unsigned(text.substr(2), 16);
                                    }};

JsonField::JsonField(const char* key, ptrdiff_t offset, const Converter& converter, const void* codec,
                     std::optional<Omit> omit) noexcept
    : key_(key), offset_(offset), converter_(&converter), codec_(codec), omit_(omit) {}

void JsonField::encode_value(Json& object, const void* record, Omit table_omit) const {
  Json value = converter_->encode_value(static_cast<const std::byte*>(record) + offset_, codec_);
  if (key_.empty()) {
    object.merge_members(std::move(value));
  } else {
    object.add_member(key_, std::move(value), omit_.value_or(table_omit));
  }
}

void JsonField::decode_value(const Json& object, void* record, Omit table_omit) const {
  if (!object.is_object()) object.throw_format_error("wrong type: expected an object");
  void* member = static_cast<std::byte*>(record) + offset_;
  if (key_.empty()) return converter_->decode_value(object, member, codec_);
  const Json* value = object.find_member(key_);
  if (value == nullptr && omit_.value_or(table_omit) == Omit::never) throw FormatError(key_, "the key is missing");
  try {
    if (value != nullptr) converter_->decode_value(*value, member, codec_);
  } catch (const FormatError& error) {
    error.rethrow_with_key_prefix(key_);
  }
}

}  // namespace cuwarden
