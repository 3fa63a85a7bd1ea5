description: Your own long recordings, beside Audacity label files; give `path` and `unlabelled`
adapter: audacity
clip_s: 4
