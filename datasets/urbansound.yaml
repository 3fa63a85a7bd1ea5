description: UrbanSound, 1,302 long recordings; 4 s of each, from its first annotation
adapter: urbansound
folders: [UrbanSound]
source: https://zenodo.org/record/1206938/files/UrbanSound.tar.gz
checksum: md5:b19549e1ad4799f9bb006a41d987aa56
licence: CC BY-NC 3.0
citation: >-
  J. Salamon, C. Jacoby and J. P. Bello, "A Dataset and Taxonomy for Urban Sound Research",
  ACM Multimedia, 2014
recording_count: 1302
# As Lamrini et al. use it. With null, every annotation is used, cut into clips.
excerpt_s: 4
clip_s: 4
