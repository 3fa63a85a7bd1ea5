description: Your own finished .tflite file; give its `path`, `frontend` and `class_names`
family: tflite
