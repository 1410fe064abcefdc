"""One replica, from its launch on a backend to the proof that it is gone."""
