"""Finding eggs in bright-field images and classifying them."""
