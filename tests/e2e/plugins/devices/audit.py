"""Adds up what the server's claims hold, with none of the plugin's code."""

from collections import Counter


def amount(quantity):
    return int(quantity[:-2]) * 2**30 if quantity.endswith("Gi") else int(quantity)


def results_of(stored):
    return stored["status"].get("allocation", {}).get("devices", {}).get("results", [])


def overdrawn(slices, claims):
    """The devices, counters and capacities of which more is given out than there is."""
    given = [each for stored in claims for each in results_of(stored)]
    there, used = Counter(), Counter()
    for spec in (each["spec"] for each in slices):
        pool = spec["pool"]["name"]
        for each in spec.get("sharedCounters", ()):
            there.update(_amounts((pool, "counter", each["name"]), each["counters"]))
        for device in spec["devices"]:
            key = (pool, "device", device["name"])
            holders = [each for each in given if (each["pool"], each["device"]) == (pool, device["name"])]
            for each in device.get("consumesCounters", ()) if holders else ():
                used.update(_amounts((pool, "counter", each["counterSet"]), each["counters"]))
            if device.get("allowMultipleAllocations"):
                there.update(_amounts(key, device["capacity"]))
                for name in device["capacity"]:
                    used[*key, name] = sum(amount(each["consumedCapacity"][name]) for each in holders)
            else:
                there[key], used[key] = 1, len(holders)
    return sorted(used - there)


def _amounts(key, entries):
    return {(*key, name): amount(each["value"]) for name, each in entries.items()}
