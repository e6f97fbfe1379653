"""Files of operator calls: records them, reads them and replays them. Reading a file does not load torch."""
