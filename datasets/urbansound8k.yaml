description: UrbanSound8K, 8,732 clips of ten city sounds in ten official folds, with salience
adapter: urbansound8k
folders: [UrbanSound8K]
source: https://zenodo.org/record/1203745/files/UrbanSound8K.tar.gz
checksum: md5:9aa69802bbf37fb986f71ec1483a196e
licence: CC BY-NC 3.0
citation: >-
  J. Salamon, C. Jacoby and J. P. Bello, "A Dataset and Taxonomy for Urban Sound Research",
  ACM Multimedia, 2014
official_folds: 10
recording_count: 8732
