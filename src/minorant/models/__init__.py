"""Built-in models. They meet the engine through the same protocol as a user's own."""
