description: ESC-10, 400 clips of ten everyday sounds in five official folds
adapter: esc10
folders: [ESC-10, ESC-50, ESC-50-master]
# Later commits are empty. GitHub's archives are not byte-stable, so the audio is checked instead.
source: https://github.com/karolpiczak/ESC-10/archive/553c8f1743b9dba6b282e1323c3ca8fa76923448.zip
checksum: unknown
audio_checksum: sha256:98dcfc5c90c324e1413fa1975dced99302ebae952bbdfa05a0381f4d07300269
licence: CC BY 3.0
citation: >-
  K. J. Piczak, "ESC: Dataset for Environmental Sound Classification", ACM Multimedia, 2015
official_folds: 5
recording_count: 400
