"""The Keras layers, and the model that is built from them."""
