"""Inputs with which one tenant could stop the scheduler for all. docs/operating/performance.md gives the method."""
