"""The photo benchmark. Run it from benchmarks/ with `python -m photos`."""
