"""Moorage beside kube-scheduler on a real control plane. docs/operating/performance.md gives the method."""
