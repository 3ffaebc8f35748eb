"""A real Kubernetes control plane on loopback. With no kubelet, pods are placed but not run."""

import json
import secrets
from contextlib import ExitStack, contextmanager

from tests.deploy.tools import conda_tool, daemon, eventually, make_certificate, run
from tests.support.ports import free_port

CONTROLLERS = (
    "deployment,replicaset,disruption,endpointslice,serviceaccount,resourceclaim-controller"
)


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.kubeconfig = f"--kubeconfig={folder}/kubeconfig"

    def kubectl(self, *words, **options):
        cache = f"--cache-dir={self.folder}/cache"
        return run(conda_tool("kubectl"), self.kubeconfig, cache, *words, **options)

    def helm(self, *words):
        return run(conda_tool("helm"), self.kubeconfig, *words, env={"HOME": self.folder})

    def create(self, objects, *options):
        """Unknown fields and warnings are errors."""
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        strictly = ["--validate=strict", "--warnings-as-errors"]
        return self.kubectl("create", *strictly, *options, "--filename=-", input=text)

    def get(self, kind, namespace):
        return json.loads(self.kubectl("get", kind, "-n", namespace, "--output=json"))["items"]


@contextmanager
def control_plane(folder):
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token = free_port(), secrets.token_hex(16)
    certificate, key = make_certificate(folder, "kubernetes")
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    server = {
        "server": f"https://127.0.0.1:{port}",
        "certificate-authority": str(certificate),
        "tls-server-name": "kubernetes",
    }
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    cluster = Cluster(folder)

    with ExitStack() as running:

        def start(name, *flags):
            running.enter_context(daemon(folder / f"{name}.log", conda_tool(name), *flags))

        start(
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
        )
        start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            # A loopback address may be advertised only if it is not published as an endpoint.
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={folder}/tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=test",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.0.0.0/24",
            # No kubelet will ever report a node ready and lift its taint.
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        eventually(lambda: cluster.kubectl("get", "--raw=/readyz"))
        alone = [cluster.kubeconfig, "--leader-elect=false", "--secure-port=0"]
        start("kube-controller-manager", *alone, f"--controllers={CONTROLLERS}")
        start("kube-scheduler", *alone)
        yield cluster
