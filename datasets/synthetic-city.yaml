description: Generated city-like sounds, 252 clips of six classes; needs no download
adapter: synthetic
synthetic: true
licence: Apache-2.0
