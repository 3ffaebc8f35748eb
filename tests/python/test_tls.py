import datetime
import time

import numpy as np
import pytest
import tokendraw

from tests.python.support import open_sampler
from tests.support.server import Server

LOGITS = np.array([0, 5, 1], np.float32)


def issue(folder, name, issuer=None):
    """Writes name.pem and name.key. Without an issuer, they are an authority's."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer_name, issuer_key = issuer or (subject, key)
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(issuer_name, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.BasicConstraints(issuer is None, None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .sign(issuer_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return subject, key


@pytest.fixture
def authority(tmp_path):
    return issue(tmp_path, "ca")


@pytest.fixture
def flags(tmp_path, authority):
    issue(tmp_path, "server", authority)
    return [
        f"--tls_cert={tmp_path}/server.pem",
        f"--tls_key={tmp_path}/server.key",
        f"--tls_client_ca={tmp_path}/ca.pem",
    ]


def mutual(folder):
    return tokendraw.Tls(folder / "ca.pem", folder / "client.pem", folder / "client.key", "server")


def test_the_server_must_prove_its_name(tmp_path, flags):
    with Server(*flags[:2]) as server:
        trusting = tokendraw.Tls(tmp_path / "ca.pem", server_name="server")
        with tokendraw.Client(server.address, tls=trusting) as client:
            assert client.sample(LOGITS, top_k=1).token_ids.tolist() == [1]
        for tls in (tokendraw.Tls(tmp_path / "ca.pem"), tokendraw.Tls(server_name="server"), None):
            client = tokendraw.Client(server.address, tls=tls, connect_timeout=0.2)
            with client, pytest.raises(tokendraw.Error, match="cannot reach"):
                client.sample(LOGITS)


@pytest.mark.parametrize("way", ["blocking-unary", "asyncio-stream"])
def test_a_renewed_certificate_is_picked_up(tmp_path, authority, flags, way, monkeypatch):
    monkeypatch.setattr("tokendraw._remote.channels.TLS_CHECK_INTERVAL", 0.05)
    issue(tmp_path, "client", issue(tmp_path, "stranger"))
    with Server(*flags) as server, open_sampler(way, server, tls=mutual(tmp_path)) as sample:
        with pytest.raises(tokendraw.Error):
            sample(LOGITS, timeout=0.3)
        for _ in range(3):
            issue(tmp_path, "client", authority)
            time.sleep(0.06)
            assert sample(LOGITS, top_k=1).token_ids.tolist() == [1]
        issue(tmp_path, "half", authority)
        (tmp_path / "half.pem").replace(tmp_path / "client.pem")
        time.sleep(0.06)
        assert sample(LOGITS, top_k=1).token_ids.tolist() == [1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"ca": "absent.pem"}, "absent.pem"),
        ({"ca": "ca.key"}, "holds no PEM certificate"),
        ({"cert": "server.pem"}, "both cert and key"),
        ({"cert": "server.pem", "key": "ca.key"}, "its unencrypted key"),
    ],
)
def test_broken_files_are_named_at_once(tmp_path, flags, files, message):
    tls = tokendraw.Tls(**{name: tmp_path / file for name, file in files.items()})
    with pytest.raises(tokendraw.InvalidArgumentError, match=message):
        tokendraw.Client(tls=tls)
