"""What users keep here, and what they can do to each."""
