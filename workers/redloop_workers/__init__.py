"""Workers: claim a job, load its inputs, call the mathematics, store the result."""
