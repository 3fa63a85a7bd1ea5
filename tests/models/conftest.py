from soundstudy.models.runtime import configure

configure(threads=1)
