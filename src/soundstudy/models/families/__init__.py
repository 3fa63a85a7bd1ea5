"""One light settings class for each kind of model. They import TensorFlow only when called."""
