"""The names that users' scripts, dashboards and builds hold are still there."""

import re
import subprocess
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.server import BUNDLE, ROOT, Server


def found(pattern, *paths):
    matches = {each for path in paths for each in re.findall(pattern, path.read_text(), re.M)}
    assert matches, f"nothing matches {pattern}"
    return matches


@pytest.mark.parametrize(
    ("program", "sources"), [("tokendraw-server", "server"), ("tokendraw", "client/cli")]
)
def test_flags(release, program, sources):
    released = found(r"^ABSL_FLAG\([^,]+, (\w+),", *(release / sources).rglob("*.cc"))
    done = subprocess.run([BUNDLE / "bin" / program, "--help"], capture_output=True, text=True)
    assert released - set(re.findall(r"^ +--(\w+)", done.stdout + done.stderr, re.M)) == set()


def test_metrics_with_their_types_and_labels(release):
    rows = found(r"^\| `(tokendraw_\w+)` \| (\w+) \|([^|]*)\|", release / "docs/metrics.md")
    with Server() as server:
        url = f"http://{server.metrics_address}/metrics"
        with urllib.request.urlopen(url, timeout=10) as page:
            families = list(text_string_to_metric_families(page.read().decode()))
    today = {
        (family.name + "_total" * (family.type == "counter"), family.type, label)
        for family in families
        for label in ["", *family.samples[0].labels]
    }
    released = {
        (name, kind, label)
        for name, kind, labels in rows
        for label in ["", *re.findall(r"\w+", labels)]
    }
    assert released - today == set()


def test_cpp_headers(release):
    documented = found(r"\(\.\./([\w/]+\.h)\)", release / "docs/cpp.md")
    included = found(r'^#include "(.+)"', *release.glob("client/examples/*.cc"))
    assert [path for path in documented | included if not (ROOT / path).is_file()] == []


def test_bazel_targets(release):
    def exists(package, name):
        build = ROOT / package / "BUILD.bazel"
        return build.is_file() and f'name = "{name}"' in build.read_text()

    naming = [release / "docs/cpp.md", release / "client/examples/BUILD.bazel"]
    targets = found(r'[`"]//([\w/]+):([\w.]+)', *naming)
    assert [target for target in targets if not exists(*target)] == []
