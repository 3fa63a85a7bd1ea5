description: Your own recordings, listed in a table with `file` and `label`; give `path`
adapter: csv
clip_s: 10
