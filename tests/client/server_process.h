// The real server as a child process, on Unix sockets in a folder of its own.
#ifndef TESTS_CLIENT_SERVER_PROCESS_H_
#define TESTS_CLIENT_SERVER_PROCESS_H_

#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "client/cpp/client.h"

namespace tokendraw {

class ServerProcess {
 public:
  explicit ServerProcess(std::vector<std::string> flags = {}, const std::string& tcp_address = "")
      : arguments_(std::move(flags)) {
    PCHECK(mkdtemp(folder_.data()));
    const char* binary = std::getenv("TOKENDRAW_SERVER");
    arguments_.insert(
        arguments_.begin(),
        {binary ? binary : "server/tokendraw-server",
         "--listen=" + address() + (tcp_address.empty() ? "" : "," + tcp_address),
         "--metrics_listen=", "--log_level=error", "--shared_socket=" + shared_socket()});
    Start();
  }

  ~ServerProcess() {
    Stop();
    std::filesystem::remove_all(folder_);
  }

  std::string address() const { return "unix:" + folder_ + "/grpc"; }
  std::string shared_socket() const { return folder_ + "/buffers"; }

  // Returns once it answers.
  void Start() {
    std::vector<char*> argv;
    argv.reserve(arguments_.size() + 1);
    for (std::string& argument : arguments_) argv.push_back(argument.data());
    argv.push_back(nullptr);
    CHECK_EQ(posix_spawn(&pid_, argv[0], nullptr, nullptr, argv.data(), environ), 0);
    CHECK_OK(Client::Create({.address = address(), .connect_timeout = absl::Seconds(30)})
                 .value()
                 ->GetInfo());
  }

  void Freeze() const {
    kill(pid_, SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
  }

  void Thaw() const { kill(pid_, SIGCONT); }

  void Stop(int signal = SIGKILL) {
    if (pid_ == 0) return;
    kill(pid_, signal);
    waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

 private:
  std::string folder_ = "/tmp/tokendraw-XXXXXX";
  std::vector<std::string> arguments_;
  pid_t pid_ = 0;
};

}  // namespace tokendraw

#endif  // TESTS_CLIENT_SERVER_PROCESS_H_
