description: Raspberry Pi 4 over SSH; needs `host:`
runner: ssh
board: Raspberry Pi 4
