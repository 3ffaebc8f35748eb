#include "server/frontends/grpc/listen.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <cstddef>
#include <cstring>
#include <memory>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace tokendraw {
namespace {

using Sockets = std::vector<Descriptor>;

// Returns 0 or an errno.
int Open(const sockaddr* address, socklen_t size, Sockets& sockets) {
  Descriptor opened(socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!opened.valid()) return errno;
  // Connections inherit these. Each fails harmlessly in a family that lacks it.
  const auto set = [&](int level, int option, int value) {
    setsockopt(opened.get(), level, option, &value, sizeof(value));
  };
  set(SOL_SOCKET, SO_REUSEADDR, 1);
  set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, 20'000);
  if (bind(opened.get(), address, size) != 0 || listen(opened.get(), SOMAXCONN) != 0) return errno;
  sockets.push_back(std::move(opened));
  return 0;
}

// A name may have addresses that this host lacks, which are left out. One that is taken is not.
const char* OpenHost(const std::string& host, uint16_t& port, Sockets& sockets) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found))
    return gai_strerror(error);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::set<std::string> seen;
  int error = 0;
  for (; found && error != EADDRINUSE; found = found->ai_next) {
    if (!seen.emplace(reinterpret_cast<char*>(found->ai_addr), found->ai_addrlen).second) continue;
    // Both families keep the port in the same place.
    in_port_t& its_port = reinterpret_cast<sockaddr_in*>(found->ai_addr)->sin_port;
    its_port = htons(port);
    error = Open(found->ai_addr, found->ai_addrlen, sockets);
    if (error == 0) getsockname(sockets.back().get(), found->ai_addr, &found->ai_addrlen);
    port = ntohs(its_port);
  }
  return sockets.empty() || error == EADDRINUSE ? std::strerror(error) : nullptr;
}

}  // namespace

absl::StatusOr<Sockets> Listen(std::string& address) {
  const auto failure = [&](std::string_view cause) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", address, ": ", cause));
  };
  Sockets sockets;
  std::string_view rest = address;
  const bool abstract = absl::ConsumePrefix(&rest, "unix-abstract:");
  if (abstract || absl::ConsumePrefix(&rest, "unix:")) {
    const std::string path = std::string(abstract, '\0').append(rest);
    TD_ASSIGN_OR_RETURN(const UnixAddress local, UnixAddress::Of(path));
    if (local.IsAbandonedSocket()) unlink(path.c_str());
    const int error = Open(local.get(), offsetof(sockaddr_un, sun_path) + path.size(), sockets);
    if (error != 0) return failure(std::strerror(error));
    return sockets;
  }
  if (absl::ConsumePrefix(&rest, "dns:")) absl::ConsumePrefix(&rest, "///");
  const size_t colon = rest.rfind(':');
  uint32_t asked = 0;
  if (colon == rest.npos || !absl::SimpleAtoi(rest.substr(colon + 1), &asked) || asked > 65535)
    return failure("it is neither HOST:PORT nor unix:PATH");
  const std::string host(absl::StripSuffix(absl::StripPrefix(rest.substr(0, colon), "["), "]"));
  auto port = static_cast<uint16_t>(asked);
  // Either wildcard stands for both families, as far as the host has them.
  const bool wildcard = host == "0.0.0.0" || host == "::";
  const char* cause = OpenHost(wildcard ? "::" : host, port, sockets);
  if (cause && wildcard) cause = OpenHost("0.0.0.0", port, sockets);
  if (cause) return failure(cause);
  address = absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
  return sockets;
}

}  // namespace tokendraw
