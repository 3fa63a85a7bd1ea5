description: ESC-50, 2,000 clips of fifty everyday sounds in five official folds
adapter: esc50
folders: [ESC-50, ESC-50-master]
source: https://github.com/karolpiczak/ESC-50/archive/master.zip
checksum: unknown
licence: CC BY-NC 3.0
citation: >-
  K. J. Piczak, "ESC: Dataset for Environmental Sound Classification", ACM Multimedia, 2015
official_folds: 5
recording_count: 2000
