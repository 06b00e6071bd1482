"""Asks Moorage's engine what kube-scheduler was asked."""

from moorage.testing import Harness
from tests.e2e.differential.verdict import Verdict


def ask_moorage(config, cluster, answers):
    """A verdict for each answer. Every probe then goes where kube-scheduler put it, so ties cannot add up."""
    harness = Harness(config=config)
    harness.add(*cluster)
    for answer in answers:
        name, namespace = answer.offered["metadata"]["name"], answer.offered["metadata"]["namespace"]
        harness.add(answer.offered)
        harness.run()
        if node := harness.node_of(name, namespace):
            yield Verdict(node, None, harness.decision(name, namespace).node_scores())
        else:
            yield Verdict(None, harness.message(name, namespace), {})
        harness.delete(answer.offered)
        if answer.bound:
            harness.add(answer.bound)
