"""What Redis holds: key names, scripts, and one operation per command. No I/O."""
