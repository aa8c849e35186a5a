"""What a `Plan` does in a run: input checks, replay of a flagged run, chunks and Dask."""
