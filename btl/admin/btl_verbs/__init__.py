"""btl-verbs-status, btl-verbs-sweep and btl-verbs-drain. Not an interface for other programs."""
