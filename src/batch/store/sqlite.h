// A minimal SQLite wrapper for the store. Failures throw, with a message that suggests a remedy.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/files.h"

struct sqlite3;
struct sqlite3_stmt;

namespace cuwarden::batch {

// One thread at a time may use a database and its statements.
class Database {
 public:
  Database(fs::path path, bool create);

  void execute_sql(const std::string& sql);
  int64_t query_integer(const char* query);

  // Commits all changes that `body` makes, or none.
  template <typename Body>
  void run_transaction(Body body) {
    execute_sql("BEGIN");
    try {
      body();
      execute_sql("COMMIT");
    } catch (...) {
      roll_back_transaction();
      throw;
    }
  }

  [[noreturn]] void throw_corruption_error(std::string_view detail) const;
  const fs::path& get_path() const { return path_; }

 private:
  friend class Statement;
  void check_result(int code) const;
  void roll_back_transaction();

  fs::path path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

class Statement {
 public:
  Statement(Database& database, const char* sql);

  // Resets the statement and binds `values`. Text must outlive the steps.
  template <typename... Values>
  Statement& bind_parameters(const Values&... values) {
    reset_cursor();
    int index = 0;
    (bind_value(++index, values), ...);
    return *this;
  }

  bool execute_step();  // returns true if there is a row
  void reset_cursor();

  int64_t get_integer(int column) const;
  double get_real(int column) const;
  std::string_view get_text(int column) const;  // valid until the next step

 private:
  void bind_value(int index, std::integral auto value) { bind_integer(index, value); }
  void bind_integer(int index, int64_t value);
  void bind_value(int index, double value);
  void bind_value(int index, std::string_view value);

  Database& database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

}  // namespace cuwarden::batch
