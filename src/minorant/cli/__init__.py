"""The `minorant` command."""
