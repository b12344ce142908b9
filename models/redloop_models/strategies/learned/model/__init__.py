"""Networks that are fitted to the replies about all images, and weighed into one model of the target."""
