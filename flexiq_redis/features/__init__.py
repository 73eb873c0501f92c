"""What is built on the client. Each package holds its own values, plans and front, and imports no other."""
