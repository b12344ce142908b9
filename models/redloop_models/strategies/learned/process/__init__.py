"""A Gaussian process for each image, which corrects the model near it."""
