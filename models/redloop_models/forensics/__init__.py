"""Which generator made an image, and whether it is watermarked."""
