#ifndef SERVER_SERVE_H_
#define SERVER_SERVE_H_

#include <functional>
#include <memory>

#include "server/engine/backend.h"

namespace tokendraw {

// Lets a test put faults between the workers and the backend.
using WrapBackend = std::function<std::unique_ptr<Backend>(Backend&)>;

// The server's whole life. Returns 2 for a bad command line, and 1 if it cannot start. Otherwise
// it ends the process: with 0 after SIGTERM or SIGINT, and with 1 after a fatal fault.
int Serve(int argc, char** argv, const WrapBackend& wrap = nullptr);

}  // namespace tokendraw

#endif  // SERVER_SERVE_H_
