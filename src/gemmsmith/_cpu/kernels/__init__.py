"""Kernel generators. Each kernel is an immutable spec with a `generate` method."""
