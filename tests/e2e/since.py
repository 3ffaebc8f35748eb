"""A server's metrics, and how they move."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def families(server):
    with urllib.request.urlopen(f"http://{server.metrics_address}/metrics", timeout=10) as page:
        parsed = text_string_to_metric_families(page.read().decode())
    return {
        family.name + "_total" * (family.type == "counter"): family
        for family in parsed
        if family.name.startswith("tokendraw_")
    }


class Since:
    """How far series have moved since this was made."""

    def __init__(self, server):
        self._server, self._before = server, families(server)

    def __call__(self, name, **labels):
        name = f"tokendraw_{name}"
        samples = (sample for family in self._before.values() for sample in family.samples)
        before = sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )
        return self._server.metric(name, **labels) - before
