"""The parts of btl-verbs-sweep."""
