#include "batch/store/sqlite.h"

#include <fcntl.h>
#include <sqlite3.h>

#include <cstring>
#include <format>
#include <stdexcept>

namespace cuwarden::batch {
namespace {

constexpr int kSqliteBusyTimeoutMs = 60'000;

}  // namespace

Database::Database(fs::path path, bool create) : path_(std::move(path)), handle_(nullptr, sqlite3_close_v2) {
  // SQLite would create it world-readable. Closing a file drops the process's locks on it, so open only a new one.
  if (create && !fs::exists(path_)) open_file(path_, O_WRONLY | O_CREAT);
  sqlite3* handle = nullptr;
  const int code = sqlite3_open_v2(path_.c_str(), &handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  handle_.reset(handle);
  check_result(code);
  sqlite3_busy_timeout(handle, kSqliteBusyTimeoutMs);
}

void Database::check_result(int code) const {
  if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) return;
  const char* message = sqlite3_errmsg(handle_.get());
  // The SQL is constant, so SQLITE_ERROR means that the schema is not the expected one.
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR) throw_corruption_error(message);
  const int error_number = code == SQLITE_FULL ? ENOSPC : sqlite3_system_errno(handle_.get());
  throw std::runtime_error(
      std::format("cannot use {}: {}", path_.string(), error_number == 0 ? message : strerror(error_number)));
}

void Database::throw_corruption_error(std::string_view detail) const {
  throw std::runtime_error(
      std::format("the store {} is corrupted ({}). It and the logs are unchanged. Restore it from a copy, or "
                  "use a new --state directory, which runs every job again",
                  path_.string(), detail));
}

void Database::execute_sql(const std::string& sql) {
  check_result(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Database::roll_back_transaction() { sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr); }

int64_t Database::query_integer(const char* query) {
  Statement statement(*this, query);
  return statement.execute_step() ? statement.get_integer(0) : 0;
}

Statement::Statement(Database& database, const char* sql) : database_(database), handle_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* handle = nullptr;
  database.check_result(sqlite3_prepare_v2(database.handle_.get(), sql, -1, &handle, nullptr));
  handle_.reset(handle);
}

bool Statement::execute_step() {
  const int code = sqlite3_step(handle_.get());
  database_.check_result(code);
  return code == SQLITE_ROW;
}

void Statement::reset_cursor() { sqlite3_reset(handle_.get()); }

int64_t Statement::get_integer(int column) const { return sqlite3_column_int64(handle_.get(), column); }

double Statement::get_real(int column) const { return sqlite3_column_double(handle_.get(), column); }

std::string_view Statement::get_text(int column) const {
  // Reading a blob avoids a NUL-terminated copy.
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(handle_.get(), column));
  return bytes == nullptr ? "" : std::string_view(bytes, sqlite3_column_bytes(handle_.get(), column));
}

void Statement::bind_integer(int index, int64_t value) {
  database_.check_result(sqlite3_bind_int64(handle_.get(), index, value));
}

void Statement::bind_value(int index, double value) {
  database_.check_result(sqlite3_bind_double(handle_.get(), index, value));
}

void Statement::bind_value(int index, std::string_view value) {
  database_.check_result(sqlite3_bind_text(handle_.get(), index, value.data(), value.size(), SQLITE_STATIC));
}

}  // namespace cuwarden::batch
