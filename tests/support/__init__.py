"""Real servers, topologies and network faults for the tests."""
