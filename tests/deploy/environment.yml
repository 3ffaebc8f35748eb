# A Kubernetes control plane and its clients. The tests in this folder install them on first use.
channels: [conda-forge, nodefaults]
dependencies:
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - kubernetes-helm=4.2.0
  - etcd=3.4.16
  - grpcurl=1.9.3
  - openssl=3.6.5
