"""Ignite handlers that a bundle attaches to the trainer."""
