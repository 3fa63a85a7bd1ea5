description: LiteRT in the study's own worker
runner: in-process
