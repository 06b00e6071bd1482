"""Moorage beside kube-scheduler on a real control plane. docs/performance.md gives the method."""
