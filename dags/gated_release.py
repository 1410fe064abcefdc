"""Release a new version of a service only if it passes its tests. The old version serves until then.

Run it once to create the service. Then run it with a `tax_rate` of 20, a slip for 0.2, and see the candidate discarded.
The service is shared, so it stays until `warmfleet serve down pricing`.
"""

import requests
from airflow.sdk import DAG, Param, task

from warmfleet.airflow import gated_release


@task
def check_quote(endpoint, net):
    answer = requests.get(f"{endpoint}/quote", params={"net": net}, timeout=60)
    answer.raise_for_status()
    gross = answer.json()["gross"]
    if not net <= gross <= net * 1.5:
        raise ValueError(f"A net price of {net} cannot come to {gross} with tax")


@task
def announce(endpoint):
    print(f"The new version is live at {endpoint}/quote?net=100")


with DAG("gated_release", doc_md=__doc__, params={"tax_rate": Param(0.2, type="number")}, tags=["warmfleet"]):
    with gated_release("pricing", spec="specs/pricing.yaml", envs={"TAX_RATE": "{{ params.tax_rate }}"}) as candidate:
        check_quote.partial(endpoint=candidate.endpoint).expand(net=[1, 250])

    candidate >> announce(candidate.live_endpoint)
