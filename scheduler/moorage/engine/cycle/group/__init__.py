"""The parts of an attempt for pods that go together. `cycle/schedule_group.py` puts them in order."""
