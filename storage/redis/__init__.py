"""The store in Redis, and the client that it shares with the vector sets."""
