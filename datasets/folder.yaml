description: Your own recordings, in a subfolder per class; give `path`
adapter: folder
clip_s: 10
