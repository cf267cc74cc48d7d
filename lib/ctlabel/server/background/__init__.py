"""What the server does on its own."""
