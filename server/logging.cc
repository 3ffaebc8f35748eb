#include "server/logging.h"

#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/escaping.h"
#include "absl/time/time.h"
#include "kernels/status.h"
#include "nlohmann/json.hpp"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

namespace tokendraw {
namespace {

constexpr int kLinesPerSecond = 10;

class LineFormatter final : public spdlog::formatter {
 public:
  explicit LineFormatter(bool json) : json_(json) {}

  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& out) override {
    const std::string time =
        absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(entry.time), absl::UTCTimeZone());
    const auto name = spdlog::level::to_string_view(entry.level);
    const std::string_view level(name.data(), name.size());
    const std::string_view message(entry.payload.data(), entry.payload.size());
    const std::string line =
        json_ ? nlohmann::ordered_json{{"time", time}, {"level", level}, {"message", message}}.dump(
                    -1, ' ', false, nlohmann::json::error_handler_t::replace)
              : absl::StrCat(time, " ", level, " ", absl::Utf8SafeCEscape(message));
    out.append(line);
    out.push_back('\n');
  }

  std::unique_ptr<spdlog::formatter> clone() const override {
    return std::make_unique<LineFormatter>(json_);
  }

 private:
  bool json_;
};

class LibrarySink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    if (entry.log_severity() == absl::LogSeverity::kFatal) {
      spdlog::critical("{}", entry.text_message());
    } else if (entry.log_severity() != absl::LogSeverity::kInfo ||
               spdlog::should_log(spdlog::level::debug)) {
      LogThrottledText(entry.text_message());
    }
  }
};

}  // namespace

absl::Status SetUpLogging(std::string_view format, std::string_view level) {
  if (format != "text" && format != "json") return BadField("--log_format", format, "text or json");
  if (level != "debug" && level != "info" && level != "warning" && level != "error") {
    return BadField("--log_level", level, "debug, info, warning or error");
  }
  spdlog::set_formatter(std::make_unique<LineFormatter>(format == "json"));
  spdlog::set_default_logger(spdlog::stderr_logger_mt("tokendraw"));
  spdlog::set_level(spdlog::level::from_str(std::string(level)));
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  static LibrarySink sink;
  absl::AddLogSink(&sink);
  return absl::OkStatus();
}

void LogThrottledText(std::string_view text) {
  static std::mutex mutex;
  static std::chrono::steady_clock::time_point window_end;
  static int lines = 0;

  std::unique_lock lock(mutex);
  int dropped = 0;
  if (const auto now = std::chrono::steady_clock::now(); now >= window_end) {
    window_end = now + std::chrono::seconds(1);
    dropped = std::exchange(lines, 0) - kLinesPerSecond;
  }
  const bool allowed = ++lines <= kLinesPerSecond;
  lock.unlock();
  if (dropped > 0) spdlog::warn("{} more warnings were not logged", dropped);
  if (allowed) spdlog::warn("{}", text);
}

}  // namespace tokendraw
