"""docs/reference/metrics.md lists the metrics that the controller serves."""

import re

from prometheus_client.parser import text_string_to_metric_families

from tests.docs.pages import manual_page


def test_the_manual_lists_exactly_the_controllers_metrics(client):
    families = [each for each in text_string_to_metric_families(client.metrics()) if each.name.startswith("warmfleet")]
    served = {
        (f"{family.name}_total" if family.type == "counter" else family.name, family.type)
        for family in families
        if not family.name.endswith("_created")
    }

    manual = manual_page("reference/metrics.md").text
    assert set(re.findall(r"^\| `(warmfleet_\w+)` \| (\w+) \|", manual, re.MULTILINE)) == served
