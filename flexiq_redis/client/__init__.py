"""The producer's and the operator's view of a namespace."""
