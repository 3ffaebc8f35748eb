#include "server/rpc/tls.h"

#include <unistd.h>

#include <cerrno>

#include "grpcpp/security/tls_certificate_provider.h"
#include "grpcpp/security/tls_credentials_options.h"
#include "kernels/status.h"

namespace tokendraw {

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> ServerCredentials(
    const TlsOptions& options) {
  if (options.cert_path.empty()) return grpc::InsecureServerCredentials();
  for (const std::string& path : {options.cert_path, options.key_path, options.client_ca_path}) {
    if (!path.empty() && access(path.c_str(), R_OK) != 0) {
      return absl::ErrnoToStatus(errno, absl::StrCat("cannot read the TLS file ", path));
    }
  }
  const auto provider = std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
      options.key_path, options.cert_path, options.client_ca_path,
      static_cast<unsigned>(absl::ToInt64Seconds(options.reload)));
  TD_RETURN_IF_ERROR(Prefixed("the TLS files are not usable: ", provider->ValidateCredentials()));

  grpc::experimental::TlsServerCredentialsOptions tls(provider);
  tls.watch_identity_key_cert_pairs();
  if (!options.client_ca_path.empty()) {
    tls.watch_root_certs();
    tls.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(tls);
}

}  // namespace tokendraw
