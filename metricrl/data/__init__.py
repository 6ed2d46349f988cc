"""The caller's data: one reader, one encoder, a checked log and its returns."""
