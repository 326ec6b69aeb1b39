"""What every layer may use: array operations, chunks, neighbours, limits and notices."""
