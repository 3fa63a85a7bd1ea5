description: BDLib2, 180 clips of ten outdoor sounds in three official folds
adapter: bdlib
folders: [BDLib, BDLib-2, BDLib2]
source: https://research.playcompass.com/files/BDLib-2.zip
checksum: unknown
licence: unknown
citation: >-
  V. Bountourakis, L. Vrysis and G. Papanikolaou, "Machine Learning Algorithms for Environmental
  Sound Recognition: Towards Soundscape Semantics", Audio Mostly, 2015
official_folds: 3
recording_count: 180
