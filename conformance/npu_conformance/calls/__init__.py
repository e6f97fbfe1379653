"""The operator calls of a real model: checks each alone, records them, and replays a recording."""
