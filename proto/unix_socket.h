// What both ends of lease.proto's socket need.
#ifndef PROTO_UNIX_SOCKET_H_
#define PROTO_UNIX_SOCKET_H_

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <utility>

#include "kernels/status.h"

namespace tokendraw {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (valid()) close(number_);
  }

  bool valid() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

class UnixAddress {
 public:
  static absl::StatusOr<UnixAddress> Of(const std::string& path) {
    UnixAddress self;
    if (path.size() >= sizeof(self.address_.sun_path)) {
      return BadField("the socket's path", path, "shorter than ", sizeof(self.address_.sun_path),
                      " bytes");
    }
    path.copy(self.address_.sun_path, path.size());
    return self;
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t size() const { return sizeof(address_); }

  // The socket does not block.
  absl::StatusOr<Descriptor> Connect(int type) const {
    Descriptor connection(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (connect(connection.get(), get(), size()) == 0) return connection;
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot connect to ", address_.sun_path));
  }

  bool IsAbandonedSocket() const {
    struct stat file{};
    const Descriptor probe(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    return lstat(address_.sun_path, &file) == 0 && S_ISSOCK(file.st_mode) &&
           connect(probe.get(), get(), size()) != 0 && errno == ECONNREFUSED;
  }

 private:
  sockaddr_un address_{.sun_family = AF_UNIX};
};

}  // namespace tokendraw

#endif  // PROTO_UNIX_SOCKET_H_
