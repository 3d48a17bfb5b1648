// JSON values, and field tables that map records to them. Every stored file and --json output goes through this header.
//
//   const FieldTable<Job> kJobFields{Omit::if_empty, {{"id", &Job::id}, {"state", &Job::state, kStateNames}}};
//   std::string text = to_json(job, kJobFields).to_string();
//   Job job = from_json<Job>(Json::parse_text(text), kJobFields);
//
// A table gives each key as a string, and the order of the keys, so neither depends on the C++ declarations. A reader
// ignores unknown keys, and leaves a member at its default if its key is absent.
//
// For compile time, only json.cpp includes the JSON library, and a field instantiates code per member type, not per
// member.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/enum_names.h"
#include "base/errors.h"

namespace cuwarden {

// When a writer omits a key. All but `never` omit null, which is the value of an empty std::optional.
enum class Omit {
  never,  // and a reader requires the key
  if_null,
  if_empty_string,
  if_empty_container,  // [] or {}
  if_empty,            // either of those two
  if_zero,             // 0 and false too
};

class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;  // in insertion order

  Json();  // null
  Json(bool value);
  Json(int64_t value);
  Json(uint64_t value);
  Json(double value);
  Json(std::string value);
  Json(std::string_view value) : Json(std::string(value)) {}
  Json(const char* value) : Json(std::string(value)) {}
  template <std::integral Integer>
  Json(Integer value) : Json(static_cast<std::conditional_t<std::is_signed_v<Integer>, int64_t, uint64_t>>(value)) {}
  Json(Json&& other) noexcept;
  Json& operator=(Json&& other) noexcept;
  ~Json();

  static Json make_array();
  static Json make_object();

  static Json parse_text(std::string_view text);      // throws FormatError
  static Json try_parse_text(std::string_view text);  // returns null if `text` is not JSON

  // Returns one line if `indent` is 0. Bytes that are not UTF-8, as in a path or a process name, become U+FFFD.
  std::string to_string(int indent = 0) const;

  // These first convert null to an array or an object. They do not check for duplicate keys.
  Json& append_element(Json element);
  Json& add_member(std::string_view key, Json value, Omit omit = Omit::if_null);
  Json& add_member(uint64_t key, Json value);  // the key is written in decimal
  Json& merge_members(Json object);            // adds the members of `object`, which may be null

  void erase_member(std::string_view key);
  Json& sort_keys();  // recursively

  bool is_array() const;
  bool is_object() const;
  bool is_string() const;
  const Json* find_member(std::string_view key) const;  // null if this is not an object or has no such key

  // These throw FormatError for a value of another type or out of range.
  bool get_bool() const;
  int64_t get_signed(int64_t min, int64_t max) const;
  uint64_t get_unsigned(uint64_t max) const;
  double get_double() const;
  const std::string& get_string() const;
  const Array& get_array() const;
  const Object& get_object() const;

  // Throws FormatError("PROBLEM, found VALUE").
  [[noreturn]] void throw_format_error(std::string_view problem) const;

 private:
  template <class T>
  const T& get_value_or_throw(std::string_view type_name) const;
  bool should_omit(Omit omit) const;
  void append_text(std::string& text, int indent, int depth) const;

  class Parser;

  std::variant<std::monostate, bool, int64_t, uint64_t, double, std::string, Array, Object> value_;
};

// Throws FormatError unless all of `digits` is a number up to `max`.
uint64_t parse_unsigned(std::string_view digits, int base, uint64_t max = UINT64_MAX);

// A codec converts one type, with encode_value(value) and decode_value(json, value). A field table and an EnumNames
// table are codecs too. to_json() and read_json() apply a codec through any nesting of optionals, sequences and maps.
template <class T>
struct JsonCodec {
  Json (*encode_value)(const T& value);
  void (*decode_value)(const Json& json, T& value) = nullptr;  // not needed in an OutputTable
};

// The default codec. It does not accept enumerations, so that none is stored by its number unintentionally.
struct ScalarCodec {
  template <class T>
    requires std::is_arithmetic_v<T>
  static Json encode_value(T value) {
    return value;
  }
  static Json encode_value(const std::convertible_to<std::string> auto& value) { return std::string(value); }

  static void decode_value(const Json& json, bool& value) { value = json.get_bool(); }
  static void decode_value(const Json& json, double& value) { value = json.get_double(); }
  static void decode_value(const Json& json, std::convertible_to<std::string> auto& value) {
    value = json.get_string();
  }
  template <std::integral Integer>
  static void decode_value(const Json& json, Integer& value) {
    using Limits = std::numeric_limits<Integer>;
    if constexpr (Limits::is_signed) {
      value = static_cast<Integer>(json.get_signed(Limits::min(), Limits::max()));
    } else {
      value = static_cast<Integer>(json.get_unsigned(Limits::max()));
    }
  }
};
inline constexpr ScalarCodec kScalarCodec;

// A string such as "0x7f31", because many JSON readers round numbers above 2^53.
extern const JsonCodec<uint64_t> kHexCodec;

template <class T, class Codec = ScalarCodec>
Json to_json(const T& value, const Codec& codec = {}) {
  if constexpr (requires { codec.encode_value(value); }) {
    return codec.encode_value(value);
  } else if constexpr (std::is_enum_v<T>) {
    return get_enum_name(codec, value);
  } else if constexpr (requires { value.has_value(); }) {
    return value ? to_json(*value, codec) : Json();
  } else if constexpr (requires { value.begin()->second; }) {
    Json object = Json::make_object();
    for (const auto& [key, element] : value) object.add_member(key, to_json(element, codec));
    return object;
  } else {
    Json array = Json::make_array();
    for (const auto& element : value) array.append_element(to_json(element, codec));
    return array;
  }
}

// Reads into a default-constructed `value`. Throws FormatError, which names the nested key and the value.
template <class T, class Codec = ScalarCodec>
void read_json(const Json& json, T& value, const Codec& codec = {}) {
  if constexpr (requires { codec.decode_value(json, value); }) {
    codec.decode_value(json, value);
  } else if constexpr (std::is_enum_v<T>) {
    const std::optional<T> enumerator = find_enum_value(codec, json.get_string());
    if (!enumerator) json.throw_format_error("expected a known name");
    value = *enumerator;
  } else if constexpr (requires { value.has_value(); }) {
    read_json(json, value.emplace(), codec);
  } else if constexpr (requires { typename T::mapped_type; }) {
    using Key = T::key_type;
    for (const auto& [key, element] : json.get_object()) try {
        if constexpr (std::integral<Key>) {
          read_json(element, value[parse_unsigned(key, 10, std::numeric_limits<Key>::max())], codec);
        } else {
          read_json(element, value[key], codec);
        }
      } catch (const FormatError& error) {
        error.rethrow_with_key_prefix(key);
      }
  } else {
    const Json::Array& elements = json.get_array();
    if constexpr (requires { value.resize(0); }) value = T(elements.size());
    // A std::array that an enumeration indexes grows with it, so another release may store more or fewer elements.
    for (size_t index = 0; index < value.size() && index < elements.size(); ++index) try {
        read_json(elements[index], value[index], codec);
      } catch (const FormatError& error) {
        error.rethrow_with_key_prefix(index);
      }
  }
}

template <class T, class Codec = ScalarCodec>
T from_json(const Json& json, const Codec& codec = {}) {
  T value{};
  read_json(json, value, codec);
  return value;
}

// One key of a record, with the types erased.
class JsonField {
 public:
  void encode_value(Json& object, const void* record, Omit table_omit) const;
  void decode_value(const Json& object, void* record, Omit table_omit) const;

 protected:
  // Converts a member of one type with a codec of one type.
  struct Converter {
    Json (*encode_value)(const void* member, const void* codec);
    void (*decode_value)(const Json& json, void* member, const void* codec);
  };

  template <class Member, class Codec, bool kIsReadable>
  static constexpr Converter kConverter{
      [](const void* member, const void* codec) {
        return to_json(*static_cast<const Member*>(member), *static_cast<const Codec*>(codec));
      },
      []([[maybe_unused]] const Json& json, [[maybe_unused]] void* member, [[maybe_unused]] const void* codec) {
        if constexpr (kIsReadable) read_json(json, *static_cast<Member*>(member), *static_cast<const Codec*>(codec));
      }};

  JsonField(const char* key, ptrdiff_t offset, const Converter& converter, const void* codec,
            std::optional<Omit> omit) noexcept;

 private:
  std::string_view key_;  // if empty, the member's own keys are in the record's object
  ptrdiff_t offset_;
  const Converter* converter_;
  const void* codec_;
  std::optional<Omit> omit_;
};

// Define a table at namespace scope, with braces: it refers to its list of fields and to their codecs.
template <class Record, bool kIsReadable = true>
struct FieldTable {
  struct Field : JsonField {
    // `omit` overrides the table's. In the Itanium C++ ABI, a pointer to a data member is its offset.
    template <class Member, class Owner, class Codec = ScalarCodec>
    Field(const char* key, Member Owner::* member, const Codec& codec = kScalarCodec,
          std::optional<Omit> omit = {}) noexcept
        : JsonField(key, std::bit_cast<ptrdiff_t>(static_cast<Member Record::*>(member)),
                    kConverter<Member, Codec, kIsReadable>, &codec, omit) {}
    template <class Member, class Owner>
    Field(const char* key, Member Owner::* member, Omit omit) noexcept : Field(key, member, kScalarCodec, omit) {}

    // Includes the keys of a member, without nesting.
    template <class Member, class Owner, class Other>
    Field(Member Owner::* member, const FieldTable<Other, kIsReadable>& table) noexcept : Field("", member, table) {}

    // Includes the keys of a base class.
    template <class Base>
    Field(const FieldTable<Base, kIsReadable>& table) noexcept
        : JsonField("", 0, kConverter<Record, FieldTable<Base, kIsReadable>, kIsReadable>, &table, std::nullopt) {}
  };

  Omit omit;
  std::initializer_list<Field> fields;

  Json encode_value(const Record& record) const {
    Json object = Json::make_object();
    for (const Field& field : fields) field.encode_value(object, &record, omit);
    return object;
  }

  void decode_value(const Json& object, Record& record) const
    requires kIsReadable
  {
    for (const Field& field : fields) field.decode_value(object, &record, omit);
  }
};

// A table for a format that cuwarden only writes.
template <class Record>
using OutputTable = FieldTable<Record, false>;

// Returns the value of the required `key` of `object`. Throws FormatError.
template <class T, class Codec = ScalarCodec>
T get_member(const Json& object, std::string_view key, const Codec& codec = {}) {
  const Json* value = object.find_member(key);
  if (value == nullptr) throw FormatError(key, "the key is missing");
  try {
    return from_json<T>(*value, codec);
  } catch (const FormatError& error) {
    error.rethrow_with_key_prefix(key);
  }
}

}  // namespace cuwarden
