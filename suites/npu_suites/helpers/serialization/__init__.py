"""For the serialization suite: what is saved, and the routes by which it is saved and loaded."""
