"""The `clear-hpv` command. Heavy libraries load inside the command that needs them."""
