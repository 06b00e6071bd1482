"""Programs are written against these names. One may be added here, but never removed or renamed."""

import moorage
import moorage.testing

PUBLIC = {
    "Api": "bind create delete get patch",
    "ApiError": "",
    "Change": "ADD ANNOTATIONS ANY CONTENT DELETE LABELS RESOURCES TAINTS TERMINATING UPDATE",
    "Cluster": "all get index nodes pods pods_on requested_on trial",
    "Column": "code codes isin map missing totals values",
    "Fields": "",
    "Index": "add remove",
    "Kind": "api_version name namespaced plural",
    "LabelSelector": "match_expressions match_labels selector",
    "Node": "allocatable kind spec status",
    "NodeAffinityTerms": "preferred required",
    "NodeSelector": "matches node_selector_terms terms",
    "Nodes": "allocatable cached column counts domain_counts free label matching named nominal_requested "
    "requested select take",
    "Object": "annotations controller key labels metadata name namespace terminating uid",
    "On": "change hint",
    "Plugin": "bind events filter filter_nodes normalize_score permit post_bind post_filter pre_bind pre_enqueue "
    "pre_filter pre_score prefer prefer_nodes queue_sort reserve run score score_nodes unreserve watches weight",
    "Pod": "finished kind node_name nominal_requests priority requests spec status tolerates",
    "Requirement": "accepts key operator problem values",
    "Scheduler": "activate allow now reject warn",
    "Selector": "matches of requirements",
    "Status": "code error pending reason seconds skip unresolvable unschedulable wait",
    "Taint": "effect key value",
    "Tallies": "add",
    "Tally": "add items",
    "Watch": "changed label_selector namespace",
}
TYPE_ALIASES = {"Mask", "Refusal", "Scores"}


def test_the_package_exports_these_names():
    assert set(moorage.__all__) == PUBLIC.keys() | TYPE_ALIASES
    assert moorage.testing.__all__ == ["Harness", "container", "node", "pod"]


def test_each_class_has_these_members():
    members = {
        name: " ".join(sorted(each for each in vars(getattr(moorage, name)) if each[0] != "_"))
        for name in PUBLIC
    }
    assert members == PUBLIC
