"""Models and baselines behind one interface."""
