#include "server/flags.h"

#include <unistd.h>

#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "kernels/status.h"

ABSL_FLAG(std::vector<std::string>, listen, {"localhost:50051"},
          "gRPC addresses, comma-separated: HOST:PORT or unix:PATH. Port 0 picks a free one.");
ABSL_FLAG(std::string, metrics_listen, "127.0.0.1:9464",
          "IP:PORT that serves Prometheus metrics at /metrics; empty for none.");
ABSL_FLAG(std::string, probe_listen, "",
          "HOST:PORT that serves only gRPC health, never with TLS, for probes.");

ABSL_FLAG(std::string, backend, "auto", "cuda, cpu, or auto: cuda if a GPU is usable.");
ABSL_FLAG(int, device, 0, "The CUDA device to use.");
ABSL_FLAG(std::string, cuda_form, "auto",
          "How blocks share a row: auto, cluster, cooperative or one_block. No token changes.");
ABSL_FLAG(int, workers, 0, "Workers, each with two slots. 0 is 4 on a GPU and one a core without.");
ABSL_FLAG(uint64_t, slot_bytes, 40 << 20,
          "Size of a staging slot. Larger requests are split, but one output must fit.");

ABSL_FLAG(uint64_t, max_request_bytes, 257 << 20, "Largest request, shared logits included.");
ABSL_FLAG(uint64_t, max_reply_bytes, 256 << 20, "Largest reply.");
ABSL_FLAG(uint64_t, max_pending_bytes, 1 << 30,
          "Bytes of accepted requests and their replies; past it, callers are told to retry.");
ABSL_FLAG(uint64_t, max_pending_work, 0,
          "Accepted work, in logits to read. 0 is 2^32 on a GPU and 2^27 a worker without.");
ABSL_FLAG(int, max_calls, 1024, "Open calls and streams, those still being received included.");
ABSL_FLAG(int, max_connections, 1024, "Open connections.");
ABSL_FLAG(absl::Duration, max_connection_age, absl::ZeroDuration(),
          "Ask clients to reconnect after this long, so that they find new replicas. 0 is never.");

ABSL_FLAG(std::string, shared_socket, "",
          "Path of the Unix socket that leases shared buffers. Empty turns them off.");
ABSL_FLAG(std::vector<std::string>, shared_uids, {},
          "User ids that may lease buffers, comma-separated, beside the server's own.");
ABSL_FLAG(int, max_shared_buffers, 64, "Leases at a time.");
ABSL_FLAG(uint64_t, max_shared_bytes, 1 << 30, "Bytes of leased host memory.");
ABSL_FLAG(uint64_t, max_shared_device_bytes, uint64_t{16} << 30,
          "Bytes of callers' GPU memory mapped through CUDA IPC.");
ABSL_FLAG(absl::Duration, event_timeout, absl::Seconds(5),
          "How long a call waits for its CUDA buffer's event.");

ABSL_FLAG(std::string, tls_cert, "", "PEM certificate chain; turns TLS on for --listen.");
ABSL_FLAG(std::string, tls_key, "", "PEM private key of --tls_cert.");
ABSL_FLAG(std::string, tls_client_ca, "", "PEM authorities; clients must show a certificate.");
ABSL_FLAG(absl::Duration, tls_reload, absl::Seconds(30), "How often the TLS files are read again.");

ABSL_FLAG(absl::Duration, drain_delay, absl::ZeroDuration(),
          "After SIGTERM, keep accepting calls this long while reporting not ready.");
ABSL_FLAG(absl::Duration, drain_timeout, absl::Seconds(20),
          "Then wait this long for accepted calls.");
ABSL_FLAG(absl::Duration, stall_timeout, absl::Seconds(30),
          "A batch that takes this long ends the process, for a restart.");

ABSL_FLAG(std::string, log_format, "text", "text or json.");
ABSL_FLAG(std::string, log_level, "info", "debug, info, warning or error.");
