description: Raspberry Pi 4 with a Coral Edge TPU over SSH, int8 only; needs `host:`
use: rpi4
runner: coral
