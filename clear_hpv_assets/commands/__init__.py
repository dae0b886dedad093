"""What a user asks for, beyond a run."""
