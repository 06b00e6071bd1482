"""Kubernetes' CEL environment, built on a library that has only standard CEL and its common extensions."""
