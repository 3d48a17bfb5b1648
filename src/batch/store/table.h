// Maps a record to a table's named columns. Statements list the columns, so neither their order in the file nor the
// order of the members matters.
#pragma once

#include <format>
#include <string>
#include <tuple>

#include "batch/core/job.h"
#include "batch/store/sqlite.h"

namespace cuwarden::batch {

template <class Record, class Member>
struct Column {
  const char* name;
  Member Record::* member;
};

template <class Record, class... Members>
class Table {
 public:
  constexpr explicit Table(const char* name, Column<Record, Members>... columns) : name_(name), columns_(columns...) {}

  // Calls `visit` with the record of each row.
  template <class Visitor>
  void read_rows(Database& database, Visitor visit) const {
    const std::string sql = std::format("SELECT {} FROM {}", format_column_names(), name_);
    for (Statement row(database, sql.c_str()); row.execute_step();) {
      Record record;
      int index = 0;
      for_each_column(
          [&](const auto& column) { read_value(database, row, index++, column.name, record.*column.member); });
      visit(std::move(record));
    }
  }

  // A record replaces the row with the same primary key.
  template <class Records>
  void write_rows(Database& database, const Records& records) const {
    std::string parameters = "?";
    for (size_t index = 1; index < sizeof...(Members); ++index) parameters += ", ?";
    const std::string sql = std::format("REPLACE INTO {}({}) VALUES ({})", name_, format_column_names(), parameters);
    Statement statement(database, sql.c_str());
    for (const Record& record : records) {
      std::apply(
          [&](const auto&... column) {
            statement.bind_parameters(to_parameter(record.*column.member)...).execute_step();
          },
          columns_);
    }
  }

 private:
  template <class Visitor>
  void for_each_column(Visitor visit) const {
    std::apply([&](const auto&... column) { (visit(column), ...); }, columns_);
  }

  std::string format_column_names() const {
    std::string names;
    for_each_column([&](const auto& column) { names.append(names.empty() ? "" : ", ").append(column.name); });
    return names;
  }

  template <class T>
  void read_value(const Database& database, const Statement& row, int index, const char* column_name, T& value) const {
    if constexpr (std::same_as<T, JobState>) {
      const std::optional<JobState> state = find_enum_value(kJobStateNames, row.get_text(index));
      if (!state)
        database.throw_corruption_error(
            std::format("{}.{}: unknown state '{}'", name_, column_name, row.get_text(index)));
      value = *state;
    } else if constexpr (std::same_as<T, std::string>) {
      value = row.get_text(index);
    } else if constexpr (std::same_as<T, double>) {
      value = row.get_real(index);
    } else {
      value = static_cast<T>(row.get_integer(index));
    }
  }

  // Text is not copied, so it stays valid until the statement has run.
  template <class T>
  static auto to_parameter(const T& value) {
    if constexpr (std::same_as<T, JobState>) {
      return to_string(value);
    } else if constexpr (std::same_as<T, std::string>) {
      return std::string_view(value);
    } else {
      return value;
    }
  }

  const char* name_;
  std::tuple<Column<Record, Members>...> columns_;
};

}  // namespace cuwarden::batch
