description: Your own Keras model; `file` names a Python file with build(input_shape, class_count)
family: keras
training:
  epochs: 30
  batch_size: 64
  optimizer: adamw
  learning_rate: 0.002
  schedule: cosine
